"""Scheduled jobs for Django and Celery that take effect once and resume after any crash."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jobs.declaration import job
from jobs.errors import GiveUp, NotDispatched, RetryLater

if TYPE_CHECKING:
    from jobs.context import Run
    from jobs.enqueuing import Handle

__all__ = ["GiveUp", "Handle", "NotDispatched", "RetryLater", "Run", "job"]


def __getattr__(name: str) -> Any:
    # Django imports this package before models can be defined, and these two need them.
    if module := {"Run": "jobs.context", "Handle": "jobs.enqueuing"}.get(name):
        return getattr(import_module(module), name)
    raise AttributeError(f"module 'jobs' has no attribute {name!r}")
