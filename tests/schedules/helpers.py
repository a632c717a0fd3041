from unittest import mock

from teei.jobs import schedules
from tests.club.tasks import note
from tests.support.engine import at, clock_at, ledger
from tests.support.unguarded import REMOVALS, replaced

REMOVALS["noting when code retimed"] = replaced("schedule.retimings.note", lambda *_: None)
REMOVALS["refusing a pinned name"] = replaced("api.scheduling.writing._refuse_pinned", lambda *_: None)
REMOVALS["setting a row again"] = replaced("api.scheduling.writing.TRIES", 1)
REMOVALS["cancelling what waits"] = replaced("api.scheduling.writing._cancel_waiting", lambda _: None)
REMOVALS["allowing for jitter"] = lambda: mock.patch("teei.health.judging.lateness._after_jitter", lambda _, slot: slot)


def today(time):
    return at(f"2026-03-02 {time}")


def put(time, schedule, name="digest", task=note, **arguments):
    with clock_at(today(time)):
        return schedules.set(name, task, schedule, **arguments)


def slots(name="digest"):
    """Today's slots that became runs."""
    return [f"{slot:%H:%M}" for slot, how, _ in ledger(name) if how in (None, "succeeded")]
