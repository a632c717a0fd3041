"""What tutoring and mentorship have in common: people, the meetings between them, and mail to them."""
