"""Someone else's project: no admin, no sessions, no templates, and only the short names."""

from shop.celery import app

__all__ = ["app"]
