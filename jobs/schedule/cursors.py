"""A periodic task's cursor, and what it reads from its row. Only the owner moves one."""

from collections.abc import Sequence
from datetime import datetime

from teei.jobs.models import Cursor, Pause
from teei.jobs.schedule import reading
from teei.jobs.schedule.reading import BrokenRow
from teei.jobs.schedule.rows import Fields, Row


def of_row(row: Row, now: datetime) -> Cursor:
    """The row's cursor, even before any owner has seen the row."""
    return of_rows([row], now)[row.id]


def of_rows(found: Sequence[Row], now: datetime) -> dict[int, Cursor]:
    ids = [row.id for row in found]
    known = set(Cursor.objects.filter(periodic_task__in=ids).values_list("periodic_task", flat=True))
    if unknown := {row.fields["name"]: row for row in found if row.id not in known}:
        # A row that returns by its name goes on where it was. A one-off has no such place: each is new work.
        returning = [name for name, row in unknown.items() if not row.fields["one_off"]]
        for cursor in Cursor.objects.filter(periodic_task=None, name__in=returning).order_by("-pk"):
            if row := unknown.pop(cursor.name, None):
                Cursor.objects.filter(pk=cursor.pk).update(periodic_task=row.id, fired=row.total_run_count)
                # Whoever paused the deleted task has not seen this one.
                Pause.reaching_past(now).filter(cursor=cursor).update(until=now)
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
    if starts_at and starts_afresh(cursor, row):
        return starts_at
    return cursor.last_slot or _time(cursor.timing, "anchor") or now


def starts_afresh(cursor: Cursor, row: Row) -> bool:
    """Whether an edit makes an interval due at its start_time. As on stock beat, a recent run holds it back."""
    if not (starts_at := _time(row.fields, "start_time")):
        return False
    is_enabled_again = row.fields["enabled"] and not cursor.enabled
    if is_enabled_again and row.fields["one_off"]:
        return True
    last = row.last_run_at and min(row.last_run_at, cursor.last_slot or row.last_run_at)
    if last and (starts_at - last).total_seconds() < (row.fields["schedule"] or {}).get("seconds", 0):
        return False
    never_began = not cursor.last_slot or cursor.last_slot < starts_at
    return starts_at != cursor.starts_at or (is_enabled_again and never_began)


def _same_interval(old: Fields | None, new: Fields) -> bool:
    return old is not None and {**old, "anchor": None} == {**new, "anchor": None}


def _time(fields: Fields, name: str) -> datetime | None:
    return datetime.fromisoformat(fields[name]) if fields.get(name) else None
