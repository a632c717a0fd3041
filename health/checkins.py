"""Sentry: two check-ins for each scheduled run, and errors that say which run they belong to.

The SDK only queues here, and sends from its own thread, so a Sentry that hangs delays no job.
"""

from functools import partial
from typing import Any

from django.db import transaction
from django.dispatch import receiver
from django.utils import timezone

from teei.health import monitors
from teei.jobs import conf, registry, signals
from teei.jobs.compat import sentry
from teei.jobs.ledger.hold import Hold
from teei.jobs.models import Cursor, Origin, Outcome

COMPLETED = (Outcome.SUCCEEDED, Outcome.DEGRADED)


@receiver(signals.attempt_started)
def open_checkin(hold: Hold, **_: Any) -> None:
    if not sentry.is_on():
        return
    sentry.describe_scope(
        {"job": hold.job, "slot": hold.slot.isoformat(), "attempt": hold.attempt, "run": str(hold.run_id)}
    )
    if hold.origin == Origin.SCHEDULE and hold.fence == 1:  # Only a run's first claim.
        _check_in(hold, "in_progress")


@receiver(signals.attempt_ended)
def close_checkin(hold: Hold, outcome: Outcome | None, **_: Any) -> None:
    """The id is the run's, so the owner can close the check-in of a worker that died."""
    if outcome and hold.origin == Origin.SCHEDULE and hold.started_at and sentry.is_on():
        status = "ok" if outcome in COMPLETED else "error"
        duration = max(0, (timezone.now() - hold.started_at).total_seconds())
        transaction.on_commit(partial(_check_in, hold, status, duration), conf.database(), robust=True)


def _check_in(hold: Hold, status: str, duration: float | None = None) -> None:
    assert hold.cursor_id
    cursor = Cursor.objects.only("name", "timing").get(pk=hold.cursor_id)
    # Both carry the schedule: from two processes, the closing one may be the first to arrive.
    config = monitors.config(cursor.timetable, registry.policy(hold.job), hold.slot)
    sentry.check_in(monitors.slug(cursor.name), hold.run_id.hex, status, duration, config)
