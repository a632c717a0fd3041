"""What a monitor outside needs to know of a scheduled run, and of the periodic task that it belongs to."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet

from teei.jobs.ledger.claim import Claim
from teei.jobs.models import Attempt, AttemptOutcome, Cursor, Origin, Run, Ticket
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.timetable import Timetable

#: How many earlier runs are searched for those that ended in the same minute.
NEIGHBOURS = 100


class Monitored(NamedTuple):
    name: str
    timetable: Timetable | None
    policy: Policy


class Interlude(NamedTuple):
    """A run between two attempts."""

    #: When the attempt before the one that has just ended did so, if there was one.
    last_began: datetime | None
    began: datetime
    ends: datetime
    chose_to_wait: bool
    #: When it last did before.
    last_wait: datetime | None


def monitored(cursor_id: int, job: str) -> Monitored:
    cursor = Cursor.objects.only("name", "timing").get(pk=cursor_id)
    return Monitored(cursor.name, cursor.timetable, registry.policy(job))


def previous_slot(claim: Claim) -> datetime | None:
    """Of a range of skipped slots, its first."""
    return _earlier(claim).values_list("slot", flat=True).first()


def ended_at(claim: Claim) -> datetime | None:
    return Run.objects.filter(pk=claim.run_id).values_list("ended_at", flat=True).first()


def earlier_outcomes(claim: Claim, since: datetime) -> set[str]:
    """Of the runs of earlier slots that started, and have ended since then."""
    runs = _earlier(claim).values_list("outcome", "started_at", "ended_at")[:NEIGHBOURS]
    return {outcome for outcome, started, ended in runs if outcome and started and ended and ended >= since}


def interlude(claim: Claim) -> Interlude | None:
    """The one that follows this attempt, or None if the run has ended meanwhile."""
    attempts = Attempt.objects.filter(run=claim.run_id, fence__lte=claim.fence).order_by("-fence")
    ends = list(attempts.values_list("ended_at", flat=True)[:2])
    waits = dict(attempts.filter(outcome=AttemptOutcome.WAITING).values_list("fence", "ended_at")[:2])
    # A plain task's own retry is due at once, and counts as sent at the time for which it is expected.
    times = Ticket.objects.filter(pk=claim.run_id).values_list("due_at", "sent_at").first()
    if not ends or not times:
        return None
    chose_to_wait, until = bool(waits.pop(claim.fence, None)), max(ends[0], *filter(None, times))
    return Interlude(ends[1] if ends[1:] else None, ends[0], until, chose_to_wait, max(waits.values(), default=None))


def _earlier(claim: Claim) -> QuerySet[Run]:
    return Run.objects.filter(cursor=claim.cursor_id, origin=Origin.SCHEDULE, slot__lt=claim.slot).order_by("-slot")
