"""What happens in the process that runs an attempt."""
