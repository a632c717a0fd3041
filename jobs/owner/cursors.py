"""Keeps each cursor in step with its row. Only a change of timing, or enabling it again, moves a cursor."""

import logging
from collections.abc import Sequence
from copy import copy
from datetime import datetime

from teei.jobs import db, timetable
from teei.jobs.ledger import skipping
from teei.jobs.models import Cursor, Skip
from teei.jobs.owner import firing, reading, rows, slots
from teei.jobs.owner.isolation import together_or_alone
from teei.jobs.owner.reading import BrokenRow
from teei.jobs.owner.rows import Fields, Row
from teei.jobs.owner.slots import INSTANT

logger = logging.getLogger("jobs")

EDITED = f"""
SELECT p.id FROM {rows.TABLES} LEFT JOIN teei_jobs_cursor c ON c.periodic_task_id = p.id
WHERE c.digest IS DISTINCT FROM {rows.DIGEST}
"""

ORPHANS = """
SELECT id FROM teei_jobs_cursor c
WHERE periodic_task_id IS NOT NULL AND NOT EXISTS (SELECT FROM django_celery_beat_periodictask
    WHERE id = c.periodic_task_id)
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
FROM teei_jobs_cursor c WHERE wake_at <= %(now)s ORDER BY wake_at LIMIT %(limit)s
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


def due(now: datetime, limit: int) -> tuple[list[int], list[int]]:
    """The cursors to fire, and the rows to read again first. A deleted row waits for the next scan."""
    found = db.rows(DUE, now=now, limit=limit)
    if deleted := [row["id"] for row in found if row["found"] is None]:
        Cursor.objects.filter(pk__in=deleted).update(wake_at=None)
    current = [row["id"] for row in found if row["found"] is not None and row["found"] == row["digest"]]
    changed = [row["periodic_task_id"] for row in found if row["found"] not in (None, row["digest"])]
    return current, changed


def take_over() -> None:
    """What a new owner does first. Its code may be new too, so the broken rows get another chance."""
    db.rows(FOLLOW_STOCK_BEAT)
    Cursor.objects.exclude(problem="").update(digest=None)


def detach(cursors: Sequence[Cursor], now: datetime) -> None:
    """Their rows were deleted. The cursors stay, for their history and for a row that returns by the same name."""
    firing.close_out([(cursor, Skip.DISABLED) for cursor in cursors if cursor.timing], now)
    skipping.skip_waiting([cursor for cursor in cursors if cursor.enabled], Skip.DISABLED)
    Cursor.objects.filter(pk__in=[cursor.pk for cursor in cursors]).update(
        periodic_task=None, digest=None, enabled=False, next_due=None, wake_at=None, position=now
    )


def of_row(row: Row, now: datetime) -> Cursor:
    """The row's cursor, even before any owner has seen the row."""
    return _cursors_of([row], now)[row.id]


def read_again(row_ids: Sequence[int], now: datetime) -> None:
    together_or_alone(
        rows.read(row_ids) if row_ids else [],
        lambda found: _read_again(found, now),
        lambda row, error: firing.set_aside(of_row(row, now).pk, error, digest=row.digest),
    )


def _read_again(found: Sequence[Row], now: datetime) -> None:
    cursors = _cursors_of(found, now)
    closing: list[tuple[Cursor, Skip | None]] = []
    disabled = []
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
        if before.enabled != cursor.enabled:
            closing.append((before, Skip.DISABLED))
        elif before.timing != cursor.timing:
            closing.append((before, Skip.DISABLED if not cursor.enabled else Skip.BROKEN if before.problem else None))

    # The slots due under the old timing are accounted for before the cursor moves to now.
    firing.close_out(closing, now)
    skipping.skip_waiting(disabled, Skip.DISABLED)
    for before, _ in closing:
        _move(cursors[before.periodic_task_id or 0], before, now)
    for cursor in cursors.values():
        slots.look_ahead(cursor)
    Cursor.objects.bulk_create(cursors.values(), update_conflicts=True, unique_fields=["id"], update_fields=STATE)


def _cursors_of(found: Sequence[Row], now: datetime) -> dict[int, Cursor]:
    ids = [row.id for row in found]
    known = set(Cursor.objects.filter(periodic_task__in=ids).values_list("periodic_task", flat=True))
    if unknown := {row.fields["name"]: row for row in found if row.id not in known}:
        for cursor in Cursor.objects.filter(periodic_task=None, name__in=unknown).order_by("-pk"):
            if row := unknown.pop(cursor.name, None):
                Cursor.objects.filter(pk=cursor.pk).update(periodic_task=row.id, fired=row.total_run_count)
        new = [
            Cursor(periodic_task_id=row.id, name=name, job=row.fields["task"], position=now, since=now)
            for name, row in unknown.items()
        ]
        Cursor.objects.bulk_create(new, ignore_conflicts=True)
    return {cursor.periodic_task_id or 0: cursor for cursor in Cursor.objects.filter(periodic_task__in=ids)}


def read(cursor: Cursor, row: Row, now: datetime) -> None:
    """Copy what the row means into the cursor, without moving or saving it."""
    fields, old_problem = row.fields, cursor.problem
    starts_at = _time(fields, "start_time")
    anchor = _anchor(cursor, row, starts_at, now)
    cursor.digest, cursor.name, cursor.job = row.digest, fields["name"], fields["task"].strip()
    cursor.enabled, cursor.max_late = fields["enabled"], fields["expire_seconds"] or None
    cursor.starts_at, cursor.ends_at, cursor.problem = starts_at, _time(fields, "expires"), ""
    try:
        timing = reading.timing(fields, cursor.pin, anchor)
        if not _same_interval(cursor.timing, timing) or anchor == starts_at:
            cursor.timing = timing
        cursor.one_off = fields["one_off"] and cursor.kind != "polled"
        cursor.arguments, cursor.options = reading.call(fields, cursor.pin)
    except BrokenRow as error:
        cursor.problem = str(error)
    if old_problem and not cursor.problem:
        cursor.since = now


def _anchor(cursor: Cursor, row: Row, starts_at: datetime | None, now: datetime) -> datetime:
    """An interval counts from its last run, or else from its start."""
    if cursor.timing is None:
        return row.last_run_at or starts_at or min(row.date_changed, now)
    if starts_at and starts_at != cursor.starts_at:
        return starts_at
    return cursor.last_slot or _time(cursor.timing, "anchor") or now


def _same_interval(old: Fields | None, new: Fields) -> bool:
    return old is not None and {**old, "anchor": None} == {**new, "anchor": None}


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
            skipping.record([skipping.Gap(cursor, older, Skip.MISSED)])
        cursor.position = latest - INSTANT


def _move(cursor: Cursor, before: Cursor, now: datetime) -> None:
    cursor.position = cursor.since = now
    cursor.last_slot, cursor.fired, cursor.ticked, cursor.repeat = before.last_slot, before.fired, before.ticked, None
    old, new = before.timetable, cursor.timetable
    if not old or not new or before.timing == cursor.timing:
        return
    if cursor.kind == "clocked":  # Set to a time that came before we noticed, it still has to run.
        cursor.position = min(now, datetime.fromisoformat((cursor.timing or {})["at"]) - INSTANT)
    pinned = cursor.pin and cursor.pin["schedule"] == cursor.timing
    first, last = new.after(now), cursor.last_slot
    if pinned and first and last and old.same_period(last, first) and new.same_period(last, first):
        cursor.repeat = first


def _time(fields: Fields, name: str) -> datetime | None:
    return datetime.fromisoformat(fields[name]) if fields.get(name) else None
