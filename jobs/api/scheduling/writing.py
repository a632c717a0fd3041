"""Writes and deletes a row. Only that row is locked, so a caller's long transaction holds up nobody else's task."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from django.db import IntegrityError, transaction
from django.db.models import Q
from django_celery_beat.models import PeriodicTask

from teei.jobs import conf, db
from teei.jobs.api.scheduling import tenant_headers
from teei.jobs.api.scheduling.wanted import Wanted
from teei.jobs.compat.tasks import this_app
from teei.jobs.delivery import stops
from teei.jobs.models import Cursor, Ticket
from teei.jobs.schedule import retimings, rows
from teei.jobs.schedule.pins import WAS_ENABLED
from teei.jobs.schedule.rows import Fields, Row
from teei.jobs.worker.attempt import current

#: Each lost race to add the row, or its solar schedule, takes one.
TRIES = 5
REMOVED = "Its periodic task was removed."

# What save() does, but after the commit and waiting for nobody: all writers share this one row. If it is held, or the
# process dies first, the owner's next scan finds the change.
ANNOUNCE = """
WITH first AS (
    INSERT INTO django_celery_beat_periodictasks (ident, last_update)
    SELECT 1, clock_timestamp() WHERE NOT EXISTS (SELECT FROM django_celery_beat_periodictasks) ON CONFLICT DO NOTHING
)
UPDATE django_celery_beat_periodictasks SET last_update = clock_timestamp()
WHERE ident IN (SELECT ident FROM django_celery_beat_periodictasks FOR NO KEY UPDATE SKIP LOCKED)
"""


def put(wanted: Wanted) -> bool:
    row, cursor = _find(wanted.name)
    if row and not _changes(wanted, row, cursor):
        return False
    for _ in range(TRIES - 1):
        with suppress(IntegrityError):
            return _write(wanted)
    return _write(wanted)


def delete(name: str) -> bool:
    with _transaction():
        row, cursor = _find(name, lock=True)
        if not row:
            return False
        task = rows.periodic_tasks().only("pk").get(pk=row.id)
        task.no_changes = True  # Else it takes the lock that ANNOUNCE avoids.
        task.delete(using=conf.database())
        if cursor:
            retimings.forget(cursor)
        _cancel_waiting(row.id)
        # Until the commit the owner still sees the row, and may fire it.
        transaction.on_commit(lambda: _cancel_waiting(row.id), conf.database(), robust=True)
        _announce()
    return True


@contextmanager
def _transaction() -> Iterator[None]:
    """Inside a job this is an effect like any other, so an attempt that has lost its run cannot do it."""
    attempt = current.get()
    with attempt.transaction() if attempt and not attempt.in_transaction else nullcontext(), db.atomic():
        yield


def _find(name: str, *, lock: bool = False) -> tuple[Row | None, Cursor | None]:
    """The row of that name and its cursor, or the cursor that such a row would take over. Refuses a pinned one."""
    named = rows.periodic_tasks().filter(name=name).values_list("pk", flat=True)
    ids = list(named.select_for_update(no_key=True) if lock else named)
    row = next(iter(rows.read(ids)), None) if ids else None
    cursors = Cursor.objects.filter(Q(periodic_task__in=ids) | Q(name=name))
    found = sorted(cursors, key=lambda cursor: (cursor.periodic_task_id in ids, cursor.pk))
    _refuse_pinned(name, found)
    return row, next((cursor for cursor in reversed(found) if cursor.periodic_task_id in (*ids, None)), None)


def _refuse_pinned(name: str, cursors: list[Cursor]) -> None:
    """No beat may have applied this process's entries yet, and beat may have entries that this process lacks."""
    if name in (this_app().conf.beat_schedule or {}) or any(cursor.is_pinned for cursor in cursors):
        raise ValueError(
            f"{name!r} is pinned by CELERY_BEAT_SCHEDULE, so code cannot set or remove it. "
            "Change its entry there, override it in the admin, or choose another name."
        )


def _changes(wanted: Wanted, row: Row, cursor: Cursor | None) -> Fields:
    """What an operator chose, such as its queue or to disable it, stays."""
    changes = {name: value for name, value in wanted.fields.items() if not _same(value, row.fields[name])}
    if cursor and cursor.pin:  # Its entry has left the code, which disabled it.
        changes["enabled"] = row.fields["enabled"] or cursor.pin.get(WAS_ENABLED, True)
    if "schedule" in changes:
        changes["one_off"] = changes["schedule"]["kind"] == "clocked"
        if row.fields["one_off"]:  # Running disables one.
            changes["enabled"] = True
    return changes


def _same(wanted: object, stored: object) -> bool:
    """The order of a dict's keys means nothing. But 1, 1.0 and true differ, as they would not once parsed."""
    if wanted != stored and isinstance(wanted, str) and isinstance(stored, str):
        with suppress(ValueError, RecursionError):
            return json.dumps(json.loads(wanted), sort_keys=True) == json.dumps(json.loads(stored), sort_keys=True)
    return wanted == stored


def _write(wanted: Wanted) -> bool:
    with _transaction():
        row, cursor = _find(wanted.name, lock=True)
        if not row:
            changes = {**wanted.fields, "name": wanted.name, "one_off": wanted.fields["schedule"]["kind"] == "clocked"}
        elif not (changes := _changes(wanted, row, cursor)):
            return False
        changes |= tenant_headers.for_row({**(row.fields if row else {}), **changes})
        columns, tasks = rows.Writer().columns(changes), rows.periodic_tasks()
        row_id = row.id if row else tasks.bulk_create([PeriodicTask(**columns)])[0].pk
        # The slots of a row that no owner has read yet start at this time, so it is the database's, and stays put.
        if "schedule" in changes or (cursor and cursor.timing):
            columns["date_changed"] = db.now()
        tasks.filter(pk=row_id).update(**columns)
        if cursor and cursor.pin:
            Cursor.objects.filter(pk=cursor.pk).update(pin=None, retired_at=None, digest=None)
        if cursor and "schedule" in changes and (row or not changes["one_off"]):  # A new one-off gets a new cursor.
            retimings.note(cursor, wanted.timetable)
        _announce()
    return True


def _cancel_waiting(row_id: int) -> None:
    waiting = Ticket.objects.filter(cursor__periodic_task=row_id, claimed_at=None).order_by("pk")
    with db.atomic():
        stops.cancel_locked(list(waiting.select_for_update(of=["self"]).values_list("pk", flat=True)), REMOVED)


def _announce() -> None:
    transaction.on_commit(lambda: db.rows(ANNOUNCE), conf.database(), robust=True)
