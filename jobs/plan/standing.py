"""How a periodic task stands, worked out from its row so that it is right before any owner has read an edit."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any

from teei.jobs import registry
from teei.jobs.models import Cursor, Pause
from teei.jobs.owner import cursors, pins, rows
from teei.jobs.owner.rows import Row
from teei.jobs.owner.slots import INSTANT
from teei.jobs.timetable import Timetable


@dataclass(frozen=True)
class Standing:
    row: Row
    #: A copy that has read the row. It is never saved.
    cursor: Cursor
    #: Those that cover it now.
    pauses: list[Pause]

    @classmethod
    def of(cls, row: Row, cursor: Cursor | None, pauses: Sequence[Pause], now: datetime) -> "Standing":
        cursor = copy(cursor) if cursor else Cursor(position=now, since=now)
        cursors.read(cursor, row, now)
        group = registry.policy(cursor.job).group
        return cls(row, cursor, [pause for pause in pauses if pause.covers(cursor.pk, group)])

    @property
    def name(self) -> str:
        return self.cursor.name

    @property
    def group(self) -> str:
        return registry.policy(self.cursor.job).group

    @property
    def timetable(self) -> Timetable | None:
        return None if self.cursor.problem else self.cursor.timetable

    @property
    def overrides(self) -> dict[str, tuple[Any, Any]]:
        if not self.cursor.is_pinned:
            return {}
        found = pins.overrides(self.cursor.pin or {}, self.row.fields)
        if self.is_spent:  # The owner disabled it, not a person.
            found.pop("enabled", None)
        return found

    @property
    def is_spent(self) -> bool:
        cursor = self.cursor
        expired = cursor.ends_at is not None and cursor.ends_at <= cursor.position + INSTANT
        return not cursor.enabled and (expired or (cursor.one_off and cursor.ticked))

    @property
    def own_pause(self) -> bool:
        return any(pause.cursor_id for pause in self.pauses)

    @property
    def refusal(self) -> str | None:
        """Why it is disarmed here. Another deployment's job is armed there, or not."""
        policy = registry.policy(self.cursor.job)
        return policy.refusal if policy.belongs_here else None

    @property
    def status(self) -> str:
        if not self.cursor.enabled:
            return "retired" if self.cursor.retired_at else "finished" if self.is_spent else "disabled"
        if self.cursor.problem:
            return "broken"
        return "paused" if self.pauses else "disarmed" if self.refusal else "scheduled"

    def window(self, start: datetime, end: datetime) -> tuple[datetime, datetime]:
        """The part of (start, end] in which its row lets it fire."""
        cursor, table = self.cursor, self.timetable
        if not table or not cursor.enabled:
            return start, start
        if cursor.starts_at:
            start = max(start, cursor.starts_at - INSTANT)
        if cursor.ends_at:
            end = min(end, cursor.ends_at - INSTANT)
        if cursor.one_off:
            only = table.after(max(cursor.position, (cursor.starts_at or cursor.position) - INSTANT))
            start, end = (max(start, only - INSTANT), min(end, only)) if only else (start, start)
        return start, end

    def firings(self, now: datetime, count: int) -> list[datetime]:
        """Its next slots that no pause covers, in the schedule's zone."""
        table = self.timetable
        if not table or any(pause.until is None for pause in self.pauses):
            return []
        start = max([now, *(pause.until for pause in self.pauses if pause.until)])
        slots = table.between(*self.window(start, rows.NEVER))
        return [slot.astimezone(table.zone) for slot in islice(slots, count)]


def standings(now: datetime, ids: Iterable[int] | None = None) -> list[Standing]:
    """The periodic tasks as they are."""
    registry.load()
    found, pauses = rows.read(ids), list(Pause.reaching_past(now))
    known = Cursor.objects.all() if ids is None else Cursor.objects.filter(periodic_task__in=[r.id for r in found])
    of_row = {cursor.periodic_task_id: cursor for cursor in known}
    return [Standing.of(row, of_row.get(row.id), pauses, now) for row in found]


def once_applied(changes: Sequence[pins.Change], now: datetime) -> Iterator[Standing]:
    """The periodic tasks as they would be after these changes."""
    pauses = list(Pause.reaching_past(now))
    changed = {change.row.id for change in changes if change.row}
    yield from standings(now, set(rows.periodic_tasks().values_list("pk", flat=True)) - changed)
    for change in changes:
        retiring = change.action == "retire"
        if change.pin and (change.row or not retiring):
            row = change.row or Row(0, 0, None, 0, now, {**pins.UNSAID, **change.pin})
            written = {"enabled": False} if retiring else {name: new for name, (_, new) in change.fields.items()}
            cursor = copy(change.cursor) if change.cursor else Cursor(position=now, since=now)
            cursor.pin, cursor.retired_at = change.pin, now if retiring else None
            yield Standing.of(replace(row, fields={**row.fields, **written}), cursor, pauses, now)
