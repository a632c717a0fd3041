"""Where we join a Celery worker."""
