"""Periodic tasks as their rows now are, so that a page is right before any owner has read an edit."""

import json
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from teei.jobs.models import Cursor
from teei.jobs.policies import registry
from teei.jobs.reports.status import Restraints, TaskStatus
from teei.jobs.schedule import cursors, pins, rows, slots
from teei.jobs.schedule.clamping import clamped_times
from teei.jobs.schedule.rows import Row


@dataclass(kw_only=True)
class RowStatus(TaskStatus):
    """A status, with what it was worked out from."""

    row: Row
    #: A copy that has read the row. It is never saved.
    cursor: Cursor

    @classmethod
    def of(cls, row: Row, stored: Cursor | None, restraints: Restraints) -> "RowStatus":
        cursor = _as_the_owner_will_have_it(row, stored, restraints.now)
        policy = registry.policy(cursor.job)
        same = ("enabled", "problem", "one_off", "ticked", "position", "starts_at", "ends_at", "next_due", "last_slot")
        return cls(
            policy,
            *restraints.on(policy, cursor.pk),
            retired=cursor.retired_at is not None,
            timing=json.dumps(cursor.timing) if cursor.timing else None,
            row=row,
            cursor=cursor,
            **{name: getattr(cursor, name) for name in same},
        )

    @property
    def name(self) -> str:
        return self.cursor.name

    @property
    def overrides(self) -> dict[str, tuple[Any, Any]]:
        if not self.cursor.is_pinned:
            return {}
        found = pins.overrides(self.cursor.pin or {}, self.row.fields)
        if self.finished:
            found.pop("enabled", None)
        return found

    @property
    def source(self) -> str:
        if self.cursor.is_pinned:
            return "overridden" if self.overrides else "pinned"
        return "retired" if self.retired else "row"


def _as_the_owner_will_have_it(row: Row, stored: Cursor | None, now: datetime) -> Cursor:
    cursor = copy(stored) if stored else Cursor(position=now, since=now)
    cursors.read(cursor, row, now)
    if stored and stored.digest == row.digest and (stored.timing or stored.problem):
        cursor.problem = cursor.problem or stored.problem  # Some faults show only to the owner.
        return cursor
    if not stored or not stored.timing:  # It still owes its slots, counted from its last run or its last edit.
        cursor.position = min(row.last_run_at or row.date_changed, now)
    elif cursor.enabled and (not stored.enabled or stored.timing != cursor.timing):
        cursor.position = now
    slots.look_ahead(cursor)
    return cursor


@clamped_times()
def statuses(now: datetime, ids: Iterable[int] | None = None) -> list[RowStatus]:
    """Of the rows with these ids, or of all."""
    registry.load()
    found, restraints = rows.read(ids), Restraints(now)
    known = Cursor.objects.all() if ids is None else Cursor.objects.filter(periodic_task__in=[r.id for r in found])
    of_row = {cursor.periodic_task_id: cursor for cursor in known}
    return [RowStatus.of(row, of_row.get(row.id), restraints) for row in found]


def once_applied(changes: Sequence[pins.Change], now: datetime) -> Iterator[RowStatus]:
    """The periodic tasks as they would be after these changes."""
    restraints = Restraints(now)
    changed = {change.row.id for change in changes if change.row}
    yield from statuses(now, set(rows.periodic_tasks().values_list("pk", flat=True)) - changed)
    for change in changes:
        retiring = change.action == "retire"
        if change.pin and (change.row or not retiring):
            row = change.row or Row(0, 0, None, 0, now, {**pins.UNSAID, **change.pin})
            written = {"enabled": False} if retiring else {name: new for name, (_, new) in change.fields.items()}
            cursor = copy(change.cursor) if change.cursor else Cursor(position=now, since=now)
            cursor.pin, cursor.retired_at = change.pin, now if retiring else None
            cursor.problem = "" if written else cursor.problem
            yield RowStatus.of(replace(row, fields={**row.fields, **written}), cursor, restraints)


def name_of(cursor_id: int) -> str | None:
    return Cursor.objects.filter(pk=cursor_id).values_list("name", flat=True).first()
