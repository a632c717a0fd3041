"""Running past slots."""

from dataclasses import dataclass
from datetime import datetime

from django_celery_beat.models import PeriodicTask

from teei.jobs import db
from teei.jobs.errors import Refused
from teei.jobs.ledger.journal import log
from teei.jobs.ledger.open import Draft, open_runs
from teei.jobs.models import Cursor, Origin, Run, RunOutcome
from teei.jobs.operations.tasks import as_it_is_now
from teei.jobs.policies import registry
from teei.jobs.schedule.slots import INSTANT
from teei.jobs.timetable import parse

#: A backfill of more slots than this needs `force`; one of more than `LARGEST_BACKFILL` is refused.
LARGE_BACKFILL, LARGEST_BACKFILL = 100, 10_000


@dataclass(frozen=True)
class Backfill:
    slots: list[datetime]
    #: Slots in the range that succeeded already, or have a run that has not ended.
    left_out: int
    warning: str


def backfill(
    task: PeriodicTask,
    start: datetime,
    end: datetime,
    *,
    dry_run: bool = False,
    force: bool = False,
    who: str,
    why: str = "",
) -> Backfill:
    """Run the slots from `start` to `end`, both included, oldest first and one at a time."""
    cursor, now = as_it_is_now(task), db.now()
    policy, table = registry.policy(cursor.job), parse(cursor.timing or {})
    if start > end or start > now:
        raise Refused("A backfill starts in the past, and ends no earlier than it starts.")
    # Later slots are the owner's to account for.
    end = min(end, cursor.position if cursor.next_due and cursor.next_due <= now else now)
    span = table.span(start - INSTANT, end)
    if span and span.count > LARGEST_BACKFILL:
        raise Refused(f"That range has {span.count:,} slots, and the limit is {LARGEST_BACKFILL:,}. Take it in parts.")
    warning = f"{policy.name} is a plain task: it cannot see its slot, so every run will do the same." * policy.plain

    with db.atomic():
        db.rows("SELECT pg_advisory_xact_lock(hashtext('teei:backfill'), %(cursor)s::int)", cursor=cursor.pk)
        wanted = list(table.between(start - INSTANT, end))
        slots = sorted(set(wanted) - _covered(cursor, start, end))
        if not dry_run:
            if len(slots) > LARGE_BACKFILL and not force:
                raise Refused(
                    f"That is {len(slots):,} runs. More than {LARGE_BACKFILL} need to be confirmed (--force)."
                )
            if policy.belongs_here and policy.refusal:
                raise Refused(policy.refusal)
            open_runs(
                [
                    Draft.of_cursor(cursor, Origin.BACKFILL, slot, in_turn=True, follows=slot != slots[0])
                    for slot in slots
                ]
            )
            log("backfill", f"{task.name}, {start.isoformat()} to {end.isoformat()}", who, why, cursor_id=cursor.pk)
    return Backfill(slots, len(wanted) - len(slots), warning)


def _covered(cursor: Cursor, start: datetime, end: datetime) -> set[datetime]:
    runs = Run.objects.filter(cursor=cursor, slot__range=(start, end))
    runs = runs.filter(outcome=None) | runs.filter(outcome__in=(RunOutcome.SUCCEEDED, RunOutcome.SENT))
    # One query for each origin, as each has its own index.
    return {s for o in (Origin.SCHEDULE, Origin.BACKFILL) for s in runs.filter(origin=o).values_list("slot", flat=True)}
