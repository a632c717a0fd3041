"""A project on django-tenants and tenant-schemas-celery, in which each tenant has its own table of notes."""
