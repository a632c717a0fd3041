"""Periodic tasks from application code. It imports no model, so it can be imported before Django is set up."""

from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from teei.jobs.api.job import Job

__all__ = ["remove", "set"]


class _CelerySchedule(Protocol):
    def is_due(self, last_run_at: Any, /) -> Any: ...


class _DjangosTask(Protocol):
    def get_backend(self) -> Any: ...


def set(
    name: str,
    a_job: "Job[..., Any] | _DjangosTask",
    schedule: str | float | timedelta | _CelerySchedule,
    args: list[Any] | tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> bool:
    """Make or change the periodic task of that name, in the caller's transaction. False if it was so already.

    `schedule` is a cron line, which may end in a time zone, or what an entry of CELERY_BEAT_SCHEDULE takes.
    """
    from teei.jobs.api.scheduling import wanted, writing

    return writing.put(wanted.read(name, a_job, schedule, args, kwargs))


def remove(name: str) -> bool:
    """Delete that periodic task and cancel its waiting runs, in the caller's transaction. False if there is none."""
    from teei.jobs.api.scheduling import wanted, writing

    return writing.delete(wanted.stored_name(name))
