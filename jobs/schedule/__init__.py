"""What should run when: pinned entries, the rows of django-celery-beat, and our cursor in each."""
