"""`teei verify`: three faults on real processes, each met by a job of ours and by a plain Celery task."""
