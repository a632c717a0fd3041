"""Sentry: two check-ins for each scheduled run, and errors that say which run they belong to.

The SDK only queues here, and sends from its own thread, so a Sentry that hangs delays no job.
"""

from functools import partial
from typing import Any

import sentry_sdk
from django.db import transaction
from django.dispatch import receiver
from django.utils import timezone
from sentry_sdk.crons import MonitorStatus, capture_checkin

from teei.health import monitors
from teei.jobs import conf, registry, signals
from teei.jobs.ledger.hold import Hold
from teei.jobs.models import Cursor, Origin, Outcome

COMPLETED = (Outcome.SUCCEEDED, Outcome.DEGRADED)


@receiver(signals.attempt_started)
def open_checkin(hold: Hold, **_: Any) -> None:
    if not sentry_sdk.is_initialized():
        return
    scope = sentry_sdk.get_isolation_scope()
    scope.set_tags({"job": hold.job, "slot": hold.slot.isoformat(), "attempt": hold.attempt, "run": str(hold.run_id)})
    scope.add_event_processor(_without_arguments)
    if hold.origin == Origin.SCHEDULE and hold.fence == 1:  # Only a run's first claim.
        _check_in(hold, MonitorStatus.IN_PROGRESS)


@receiver(signals.attempt_ended)
def close_checkin(hold: Hold, outcome: Outcome | None, **_: Any) -> None:
    """The id is the run's, so the owner can close the check-in of a worker that died."""
    if outcome and hold.origin == Origin.SCHEDULE and hold.started_at and sentry_sdk.is_initialized():
        status = MonitorStatus.OK if outcome in COMPLETED else MonitorStatus.ERROR
        duration = max(0, (timezone.now() - hold.started_at).total_seconds())
        transaction.on_commit(partial(_check_in, hold, status, duration), conf.database(), robust=True)


def _check_in(hold: Hold, status: str, duration: float | None = None) -> None:
    assert hold.cursor_id
    cursor = Cursor.objects.only("name", "timing").get(pk=hold.cursor_id)
    # Both carry the schedule: from two processes, the closing one may be the first to arrive.
    config = monitors.config(cursor.timetable, registry.policy(hold.job), hold.slot)
    capture_checkin(monitors.slug(cursor.name), hold.run_id.hex, status, duration, config)


def _without_arguments(event: Any, hint: Any) -> Any:
    """The SDK sends them by default: with the Celery task, and among each frame's variables."""
    for name in ("args", "kwargs"):
        event.get("extra", {}).get("celery-job", {}).pop(name, None)
    for kind in ("exception", "threads"):
        for value in event.get(kind, {}).get("values", ()):
            for frame in (value.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
    return event
