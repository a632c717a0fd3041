"""One project under django-celery-beat's scheduler and under ours. docs/migrating.md lists what may differ."""
