"""Running past slots."""

import hashlib
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime

from django_celery_beat.models import PeriodicTask

from teei.jobs import conf, db
from teei.jobs.errors import Refused
from teei.jobs.ledger.journal import log
from teei.jobs.ledger.open import Draft, open_runs
from teei.jobs.models import Cursor, Origin, Run, RunOutcome
from teei.jobs.operations.tasks import as_it_is_now, holding
from teei.jobs.policies import registry
from teei.jobs.schedule.slots import INSTANT
from teei.jobs.timetable import Timetable, parse

#: A backfill of more slots than this needs `force`; one of more than `LARGEST_BACKFILL` is refused.
LARGE_BACKFILL, LARGEST_BACKFILL = 100, 10_000
#: Counting the slots of a range takes a step for each day.
FIRST_YEAR = 1970


class Outdated(Refused):
    """What would be queued is no longer what a dry run listed."""


@dataclass(frozen=True)
class Backfill:
    slots: list[datetime]
    #: Slots in the range that succeeded already, have a run that has not ended, or are outside the task's dates.
    left_out: int
    warning: str
    #: Stands for these slots and the call that they make. Pass it back as `listed`.
    listing: str


def backfill(
    task: PeriodicTask,
    start: datetime,
    end: datetime,
    *,
    dry_run: bool = False,
    force: bool = False,
    listed: str | None = None,
    who: str,
    why: str = "",
) -> Backfill:
    """Run the slots from `start` to `end`, both included, oldest first and one at a time.

    With `listed`, run exactly the slots of that dry run, or none.
    """
    cursor, now = as_it_is_now(task), db.now()
    policy, table = registry.policy(cursor.job), parse(cursor.timing or {})
    if start > end or start > now:
        raise Refused("A backfill starts in the past, and ends no earlier than it starts.")
    if start.year < FIRST_YEAR:
        raise Refused(f"A backfill starts in {FIRST_YEAR} or later.")
    # Later slots are the owner's to account for.
    end = min(end, cursor.position if cursor.next_due and cursor.next_due <= now else now)
    span = table.span(start - INSTANT, end)
    if span and span.count > LARGEST_BACKFILL:
        raise Refused(f"That range has {span.count:,} slots, and the limit is {LARGEST_BACKFILL:,}. Take it in parts.")

    with db.atomic():
        db.rows("SELECT pg_advisory_xact_lock(hashtext('teei:backfill'), %(cursor)s::int)", cursor=cursor.pk)
        wanted = list(table.between(start - INSTANT, end))
        slots, warnings = _to_run(cursor, table, wanted)
        left_out = len(wanted) - len(slots)
        if listed is not None:
            slots = _as_listed(cursor, slots, listed)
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
    if policy.plain:
        warnings.append(f"{policy.name} is a plain task: it cannot see its slot, so every run will do the same.")
    if slots and (pause := holding(task, cursor.pk, Origin.BACKFILL, now)):
        warnings.append(f"Its runs wait for a pause to end. {pause.account}")
    return Backfill(slots, left_out, " ".join(warnings), _listing(cursor, slots))


def _listing(cursor: Cursor, slots: list[datetime]) -> str:
    meaning = ascii([cursor.job, cursor.arguments, [slot.timestamp() for slot in slots]])
    return f"{len(slots)}-{hashlib.sha256(meaning.encode()).hexdigest()[:16]}"


def _as_listed(cursor: Cursor, slots: list[datetime], listed: str) -> list[datetime]:
    """A range that reaches to the present has gained slots at its end since."""
    count = listed.partition("-")[0]
    if count.isdecimal() and _listing(cursor, first := slots[: int(count[:9])]) == listed:
        return first
    raise Outdated("Its slots or its arguments have changed since that dry run, so nothing was queued.")


def _to_run(cursor: Cursor, table: Timetable, wanted: list[datetime]) -> tuple[list[datetime], list[str]]:
    """The slots that are owed a run, and a sentence on any whose fate is not plain."""
    warnings = []
    dated = [slot for slot in wanted if (cursor.starts_at or slot) <= slot < (cursor.ends_at or slot + INSTANT)]
    if outside := len(wanted) - len(dated):
        warnings.append(f"Left out {outside:,} slot(s) before its start time or after its expiry.")
    if not dated:
        return [], warnings
    around = [table.before(dated[0]) or dated[0], *dated, table.after(dated[-1]) or dated[-1]]
    ran = _covered(cursor, around[0], around[-1])
    slots = [slot for slot in dated if slot not in ran]
    if retimed := ran.difference(around):
        served = {slot for moment in retimed for slot in _served_by(moment, around, table, cursor.kind)}
        slots, count = [slot for slot in slots if slot not in served], len(served.intersection(slots))
        warnings.append(f"It had another timing then. Left out {count:,} slot(s) whose period ran at another time.")
    if slots and (age := conf.history_age()) and slots[0] < db.now() - age and not _recalls(cursor, slots[0]):
        warnings.append(f"History is kept for {age.days} day(s), so an older slot is listed even if it ran.")
    return slots, warnings


def _served_by(moment: datetime, slots: list[datetime], table: Timetable, kind: str | None) -> list[datetime]:
    """The slots whose work a run between them has done: those of its day or hour, or without a calendar the nearest."""
    place = bisect_left(slots, moment)
    neighbours = slots[place - 1 : place + 1]
    if kind == "cron":
        return [slot for slot in neighbours if table.same_period(slot, moment)]
    return [min(neighbours, key=lambda slot: abs(slot - moment))]


def _recalls(cursor: Cursor, slot: datetime) -> bool:
    """Whether pruning has yet to reach a slot. It spares a run that nobody has settled, however old."""
    return Run.objects.filter(cursor=cursor, origin=Origin.SCHEDULE, slot__lte=slot, unsettled=False).exists()


def _covered(cursor: Cursor, start: datetime, end: datetime) -> set[datetime]:
    runs = Run.objects.filter(cursor=cursor, slot__range=(start, end))
    runs = runs.filter(outcome=None) | runs.filter(outcome__in=(RunOutcome.SUCCEEDED, RunOutcome.SENT))
    # One query for each origin, as each has its own index.
    return {s for o in (Origin.SCHEDULE, Origin.BACKFILL) for s in runs.filter(origin=o).values_list("slot", flat=True)}
