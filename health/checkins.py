"""Sentry: two check-ins for each scheduled run, and errors that say which run they belong to.

The SDK only queues here, and sends from its own thread, so a Sentry that hangs delays no job.
"""

from typing import Any

from django.db import transaction
from django.dispatch import receiver
from django.utils import timezone

from teei.health import monitors
from teei.jobs import conf, signals
from teei.jobs.compat import sentry
from teei.jobs.reports import Claim, Origin, RunOutcome
from teei.jobs.reports.monitored import monitored

COMPLETED = (RunOutcome.SUCCEEDED, RunOutcome.DEGRADED)


@receiver(signals.attempt_started)
def open_checkin(claim: Claim, **_: Any) -> None:
    if not sentry.is_on():
        return
    sentry.describe_scope(
        {"job": claim.job, "slot": claim.slot.isoformat(), "attempt": claim.attempt, "run": str(claim.run_id)}
    )
    if claim.origin == Origin.SCHEDULE and claim.fence == 1:  # Only a run's first claim.
        _check_in(claim, "in_progress")


@receiver(signals.attempt_ended)
def close_checkin(claim: Claim, outcome: RunOutcome | None, **_: Any) -> None:
    """The id is the run's, so the owner can close the check-in of a worker that died."""
    if outcome and claim.origin == Origin.SCHEDULE and claim.started_at and sentry.is_on():
        status = "ok" if outcome in COMPLETED else "error"
        duration = max(0, (timezone.now() - claim.started_at).total_seconds())
        transaction.on_commit(lambda: _check_in(claim, status, duration), conf.database(), robust=True)


def _check_in(claim: Claim, status: str, duration: float | None = None) -> None:
    assert claim.cursor_id
    task = monitored(claim.cursor_id, claim.job)
    # Both carry the schedule: from two processes, the closing one may be the first to arrive.
    config = monitors.config(task.timetable, task.policy, claim.slot)
    sentry.check_in(monitors.slug(task.name), claim.run_id.hex, status, duration, config)
