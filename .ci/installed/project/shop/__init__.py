"""Someone else's project: no admin, no sessions, no templates, and nothing from `teei`."""

from shop.celery import app

__all__ = ["app"]
