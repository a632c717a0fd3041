"""Behind `jobs.schedules`. It writes django-celery-beat's rows, and the owner follows them as it does any edit."""
