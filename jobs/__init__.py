"""Scheduled jobs for Django and Celery that take effect once and resume after any crash."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from teei import short_names
from teei.jobs import schedules
from teei.jobs.api.decorator import job
from teei.jobs.api.job import Job
from teei.jobs.errors import ChildFailed, GiveUp, NotDispatched, RetryLater, Snooze

if TYPE_CHECKING:
    from teei.jobs.api.handle import Handle
    from teei.jobs.api.run import Run
else:

    def __getattr__(name: str) -> Any:
        # Django imports this package before models can be defined, and these two need them.
        if module := {"Run": "teei.jobs.api.run", "Handle": "teei.jobs.api.handle"}.get(name):
            return getattr(import_module(module), name)
        raise AttributeError(f"module 'teei.jobs' has no attribute {name!r}")


__all__ = ["ChildFailed", "GiveUp", "Handle", "Job", "NotDispatched", "RetryLater", "Run", "Snooze", "job", "schedules"]

if __name__ == "jobs":  # In a checkout, where this folder is at the top and teei/jobs is a link to it.
    short_names.give(__name__)
