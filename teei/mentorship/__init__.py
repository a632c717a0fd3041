"""Skills Academy, the mentorship programme. It owns no schedule, and its jobs run only on its own worker."""
