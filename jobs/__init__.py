"""Scheduled jobs for Django and Celery that take effect once and resume after any crash."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from teei import short_names
from teei.jobs.decorator import job
from teei.jobs.errors import GiveUp, NotDispatched, RetryLater
from teei.jobs.task import Job

if TYPE_CHECKING:
    from teei.jobs.context import Run
    from teei.jobs.enqueuing import Handle
else:

    def __getattr__(name: str) -> Any:
        # Django imports this package before models can be defined, and these two need them.
        if module := {"Run": "teei.jobs.context", "Handle": "teei.jobs.enqueuing"}.get(name):
            return getattr(import_module(module), name)
        raise AttributeError(f"module 'teei.jobs' has no attribute {name!r}")


__all__ = ["GiveUp", "Handle", "Job", "NotDispatched", "RetryLater", "Run", "job"]

if __name__ == "jobs":  # In a checkout, where this folder is at the top and teei/jobs is a link to it.
    short_names.give(__name__)
