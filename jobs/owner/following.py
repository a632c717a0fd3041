"""Keeps each cursor in step with its row. Only a change of timing, or enabling it again, moves a cursor."""

import logging
from collections.abc import Iterator, Sequence
from copy import copy
from datetime import datetime
from uuid import UUID

from django.db.models import Q

from teei.jobs import db, timetable
from teei.jobs.db.isolation import together_or_alone
from teei.jobs.ledger import stop
from teei.jobs.ledger.finish import finish_waiting
from teei.jobs.ledger.skip import Gap, record, skip_waiting
from teei.jobs.models import Cursor, RunOutcome, Skip
from teei.jobs.owner import firing
from teei.jobs.owner.firing import Closing
from teei.jobs.policies import registry
from teei.jobs.schedule import pins, retimings, rows, slots
from teei.jobs.schedule.cursors import of_row, of_rows, read, starts_afresh
from teei.jobs.schedule.rows import Row
from teei.jobs.schedule.slots import INSTANT

logger = logging.getLogger("jobs")

EDITED = f"""
SELECT p.id FROM {rows.TABLES} LEFT JOIN teei_jobs_cursor c ON c.periodic_task_id = p.id
WHERE c.digest IS DISTINCT FROM {rows.DIGEST}
"""

ORPHANS = """
SELECT id FROM teei_jobs_cursor c
WHERE (periodic_task_id IS NOT NULL OR pin IS NOT NULL AND retired_at IS NULL)
    AND NOT EXISTS (SELECT FROM django_celery_beat_periodictask WHERE id = c.periodic_task_id)
"""

# Any write gives a row another place or another xmin. Summing those costs a tenth of looking for what was edited.
WATCHED = [f"django_celery_beat_{kind}schedule" for kind in ("crontab", "interval", "solar", "clocked")]
VERSIONS = " UNION ALL ".join(
    f"SELECT count(*), sum(hashtid(ctid)) AS places, sum(xmin::text::bigint) AS writers FROM {table}"
    for table in ("teei_jobs_cursor", "django_celery_beat_periodictask", *WATCHED)
)

# Whatever made the edit, a row is never fired as it used to be.
DUE = f"""
SELECT c.id, c.periodic_task_id, c.digest, (SELECT {rows.DIGEST} FROM {rows.TABLES}
    WHERE p.id = c.periodic_task_id) AS found
FROM teei_jobs_cursor c WHERE wake_at BETWEEN %(earliest)s::timestamptz AND %(now)s ORDER BY wake_at LIMIT %(limit)s
"""

# A row that ran later than our place in it, in a tick that we did not suppress, was run by stock beat while we were
# away. Without its timing, the cursor starts again from last_run_at.
FOLLOW_STOCK_BEAT = """
UPDATE teei_jobs_cursor c SET timing = NULL, digest = NULL, wake_at = NULL, ticked = false
FROM django_celery_beat_periodictask p
WHERE p.id = c.periodic_task_id AND p.last_run_at > c.position AND NOT EXISTS (
    SELECT FROM teei_jobs_marker WHERE subject = 'cursor:' || c.id AND last_stray > p.last_run_at - interval '1 s'
)
"""

BEHIND = """
SELECT periodic_task_id, job FROM teei_jobs_cursor c
WHERE periodic_task_id = ANY(%(rows)s::int[]) AND (
    next_due < %(now)s - interval '5 s' OR EXISTS (SELECT FROM teei_jobs_ticket WHERE cursor_id = c.id OFFSET 10)
)
"""

# What we would send for a periodic task that is gone: another try or turn, or a backfill. A plain task's own retry is a
# message that stock beat would not take back either, and a person's retry has no failure behind it, and a new task id.
ABANDONED = """
SELECT t.run_id FROM teei_jobs_cursor c JOIN teei_jobs_ticket t ON t.cursor_id = c.id
WHERE c.periodic_task_id IS NULL AND (c.pin IS NULL OR c.retired_at IS NOT NULL) AND t.claimed_at IS NULL
    AND (t.strikes > 0 AND t.retries = 0 OR t.origin = 'backfill' AND t.fence = 0
        OR t.waiting NOT IN ('', 'stop') AND t.origin <> 'manual' AND t.message_id IS NULL)
LIMIT 1000
"""

STATE = [field.name for field in Cursor._meta.concrete_fields if field.name not in ("id", "pin", "retired_at")]


def versions() -> object:
    """Equal to an earlier answer only if no row, schedule or cursor has been written since."""
    return db.rows(VERSIONS)


def edited() -> list[int]:
    """The rows that are new, or differ from what their cursor read."""
    return [row["id"] for row in db.rows(EDITED)]


def orphans() -> list[Cursor]:
    ids = [row["id"] for row in db.rows(ORPHANS)]
    return list(Cursor.objects.filter(pk__in=ids)) if ids else []


def due(earliest: str, now: datetime, limit: int) -> tuple[list[int], list[int]]:
    """The cursors to fire, and the rows to read again first. A deleted row waits for the next scan."""
    found = db.rows(DUE, earliest=earliest, now=now, limit=limit)
    if deleted := [row["id"] for row in found if row["found"] is None]:
        Cursor.objects.filter(pk__in=deleted).update(wake_at=None)
    current = [row["id"] for row in found if row["found"] is not None and row["found"] == row["digest"]]
    changed = [row["periodic_task_id"] for row in found if row["found"] not in (None, row["digest"])]
    return current, changed


def in_chunks(row_ids: Sequence[int], size: int, now: datetime) -> Iterator[Sequence[int]]:
    """Rows to read again in one transaction. One whose edit may open or skip a long backlog goes alone."""
    behind = db.rows(BEHIND, rows=list(row_ids), now=now) if row_ids else []
    alone = {row["periodic_task_id"] for row in behind if registry.policy(row["job"]).catch_up == "all"}
    together = [row_id for row_id in row_ids if row_id not in alone]
    yield from (together[start : start + size] for start in range(0, len(together), size))
    yield from ([row_id] for row_id in sorted(alone))


def try_broken_again() -> None:
    """What broke a row may have been a passing fault."""
    not_polled = Q(timing__isnull=True) | ~Q(timing__kind="polled")  # One that was broken from the start has no timing.
    Cursor.objects.filter(not_polled, enabled=True).exclude(problem="").update(digest=None)


def take_over() -> None:
    """What a new owner does first. Its code may be new too, so the broken rows get another chance."""
    db.rows(FOLLOW_STOCK_BEAT)
    Cursor.objects.exclude(problem="").update(digest=None)


def lose_rows(cursors: Sequence[Cursor], now: datetime) -> None:
    """Their rows were deleted, or have become other periodic tasks."""
    pins.restore([cursor for cursor in cursors if cursor.is_pinned], now)
    _detach([cursor for cursor in cursors if not cursor.is_pinned], now)
    cancel(abandoned())  # Now, since a new row of the same name may be about to take the cursor.


def abandoned() -> list[UUID]:
    return [row["run_id"] for row in db.rows(ABANDONED)]


def cancel(abandoned_runs: Sequence[UUID]) -> None:
    for run_id in abandoned_runs:
        finish_waiting(run_id, RunOutcome.CANCELLED, "Its periodic task was deleted.")
    if abandoned_runs:
        stop.mark(abandoned_runs, "Its flow's periodic task was deleted.", at_once=True)


def _detach(cursors: Sequence[Cursor], now: datetime) -> None:
    """The cursors stay, for their history and for a row that returns by the same name."""
    firing.close_out([Closing(cursor, Skip.DISABLED, now) for cursor in cursors if cursor.timing], now)
    skip_waiting([cursor for cursor in cursors if cursor.enabled], Skip.DISABLED)
    Cursor.objects.filter(pk__in=[cursor.pk for cursor in cursors]).update(
        periodic_task=None, digest=None, enabled=False, next_due=None, wake_at=None, position=now
    )


def read_again(row_ids: Sequence[int], now: datetime) -> None:
    together_or_alone(
        rows.read(row_ids) if row_ids else [],
        lambda found: _read_again(found, now),
        lambda row, error: firing.set_aside(of_row(row, now).pk, error, digest=row.digest),
    )


def _read_again(found: Sequence[Row], now: datetime) -> None:
    cursors = of_rows(found, now)
    if overwritten := [cursors[row.id] for row in found if _is_overwritten(cursors[row.id], row, now)]:
        # First, so that an entry which cannot be restored does not keep the row from running.
        Cursor.objects.filter(pk__in=[cursor.pk for cursor in overwritten]).update(periodic_task=None, wake_at=None)
        lose_rows(overwritten, now)
        cursors = of_rows(found, now)
    closing: list[Closing] = []
    noted = retimings.unread(cursors.values())
    disabled, owed = [], set()
    for row in found:
        cursor = cursors[row.id]
        before = copy(cursor)
        read(cursor, row, now)
        if cursor.problem not in ("", before.problem) and cursor.enabled:
            logger.error("Periodic task %r cannot be scheduled: %s", cursor.name, cursor.problem)
        if before.timing is None:
            if cursor.timing:
                _start(cursor, row, now)
            continue
        if before.enabled and not cursor.enabled:
            disabled.append(cursor)
        if _is_owed(cursor, before, row):
            owed.add(cursor.pk)
        if before.enabled != cursor.enabled or before.timing != cursor.timing:
            skip = Skip.DISABLED if not (before.enabled and cursor.enabled) else Skip.BROKEN if before.problem else None
            closing.append(Closing(before, skip, retimings.moment(cursor, noted.get(cursor.pk), now)))

    # The slots due under the old timing are accounted for before the cursor moves to the time of the change.
    firing.close_out(closing, now)
    skip_waiting(disabled, Skip.DISABLED)
    for before, _, changed_at in closing:
        _move(cursors[before.periodic_task_id or 0], before, changed_at, is_owed=before.pk in owed)
    for cursor in cursors.values():
        slots.look_ahead(cursor)
    Cursor.objects.bulk_create(cursors.values(), update_conflicts=True, unique_fields=["id"], update_fields=STATE)


def _is_overwritten(cursor: Cursor, row: Row, now: datetime) -> bool:
    """A pinned row that gets another name and another call in one write, as from a fixture, is another task."""
    if not cursor.pin or row.fields["name"] in (cursor.name, cursor.pin["name"]):
        return False
    read(after := copy(cursor), row, now)
    return (after.job, after.arguments) != (cursor.job, cursor.arguments)


def _is_owed(cursor: Cursor, before: Cursor, row: Row) -> bool:
    """Whether the row names a time at which it must run, even if that came before we noticed."""
    return cursor.enabled and (cursor.kind == "clocked" or (cursor.kind == "interval" and starts_afresh(before, row)))


def _start(cursor: Cursor, row: Row, now: datetime) -> None:
    """Go on from where stock beat stopped. However long ago that was, at most one slot is left to run."""
    table = timetable.parse(cursor.timing or {})
    cursor.position = min(row.last_run_at or row.date_changed, now)
    cursor.last_slot, cursor.fired, cursor.since = row.last_run_at, row.total_run_count, now
    if cursor.one_off and row.total_run_count:
        cursor.position, cursor.ends_at = now, now
    elif cursor.kind == "clocked" or (cursor.starts_at and not row.last_run_at):
        # Its time may have come before the row was saved.
        missed = table.before(cursor.position + INSTANT)
        cursor.position = missed - INSTANT if missed else cursor.position
    if (latest := table.before(now + INSTANT)) and (older := table.span(slots.start_of(cursor), latest - INSTANT)):
        if cursor.enabled:
            record([Gap(cursor, older, Skip.MISSED)])
        cursor.position = latest - INSTANT


def _move(cursor: Cursor, before: Cursor, now: datetime, *, is_owed: bool) -> None:
    has_just_run = cursor.last_slot != before.last_slot
    cursor.position = cursor.since = now
    cursor.last_slot, cursor.fired, cursor.ticked, cursor.repeat = before.last_slot, before.fired, before.ticked, None
    if has_just_run and cursor.kind == "interval" and cursor.timing and before.last_slot and not is_owed:
        # It counts from its last run, which closing the old timing has only now opened.
        cursor.timing = {**cursor.timing, "anchor": rows.instant(before.last_slot)}
    old, new = before.timetable, cursor.timetable
    if is_owed and (cursor.kind == "clocked" or not has_just_run):
        _reach_back(cursor, before, now)
    if not old or not new or before.timing == cursor.timing:
        return
    pinned = cursor.pin and cursor.pin["schedule"] == cursor.timing
    first, last = new.after(now), cursor.last_slot
    if pinned and first and last and old.same_period(last, first) and new.same_period(last, first):
        cursor.repeat = first


def _reach_back(cursor: Cursor, before: Cursor, now: datetime) -> None:
    """Make the slot that has just come due. If the ledger may already have that time, the slot is now instead."""
    assert cursor.timing and cursor.timetable and before.timetable
    slot = cursor.timetable.before(now + INSTANT)
    if not slot or (cursor.starts_at and slot < cursor.starts_at):
        return
    accounted = max(filter(None, (before.timetable.before(now + INSTANT), before.last_slot)), default=slots.ALWAYS)
    if slot <= accounted:
        slot = max(now, accounted + INSTANT)
        cursor.timing = {**cursor.timing, "at" if cursor.kind == "clocked" else "anchor": rows.instant(slot)}
    cursor.position = slot - INSTANT
