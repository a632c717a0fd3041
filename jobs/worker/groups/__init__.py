"""One message for several runs."""
