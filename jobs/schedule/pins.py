"""Applies the pinned table to the rows as a three-way merge of the last pin, the new pin and the row."""

import logging
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from django.db.models import Q
from django_celery_beat.models import PeriodicTask

from teei.jobs.compat import framework
from teei.jobs.db.isolation import together_or_alone
from teei.jobs.models import Cursor
from teei.jobs.policies import registry
from teei.jobs.schedule import rows
from teei.jobs.schedule.entries import Table
from teei.jobs.schedule.rows import Fields, Row
from teei.jobs.text import summary

logger = logging.getLogger("jobs")

#: What a pin means by saying nothing of a column.
UNSAID: Fields = {"enabled": True, "description": "", "one_off": False, "start_time": None, "expires": None}
#: In a cursor's pin: whether its row was enabled before the entry was retired, or the row deleted.
WAS_ENABLED = "was_enabled"


@dataclass
class Change:
    """What applying the table does about one entry. Working it out writes nothing."""

    name: str
    action: Literal["create", "update", "keep", "revive", "rename", "retire", "unreadable"]
    pin: Fields | None = None
    row: Row | None = None
    cursor: Cursor | None = None
    #: {field: (what the row has, what it gets)}
    fields: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    #: {field: (what is pinned, what a person made it)}
    overrides: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    problem: str = ""

    @property
    def writes(self) -> bool:
        if self.action == "keep":
            return not self.cursor or self.cursor.pin != self.pin
        return self.action != "unreadable"


def overrides(pin: Fields, fields: Fields) -> dict[str, tuple[Any, Any]]:
    """Where a row differs from its pin: {field: (what is pinned, what the row has)}."""
    pinned = {**UNSAID, **pin}
    return {name: (pinned[name], value) for name, value in fields.items() if pinned[name] != value}


def changes(table: Table) -> list[Change]:
    by_id = {row.id: row for row in rows.read()}
    by_name = {row.fields["name"]: row for row in by_id.values()}
    cursors = list(Cursor.objects.order_by("pk"))
    of_row = {cursor.periodic_task_id: cursor for cursor in cursors}
    of_entry = {cursor.pin["name"]: cursor for cursor in cursors if cursor.pin}

    found = [Change(name, "unreadable", problem=problem) for name, problem in table.problems.items()]
    for name, pin in table.pins.items():
        cursor = of_entry.get(name)
        row = (by_id.get(cursor.periodic_task_id or 0) if cursor else None) or by_name.get(name)
        if row:
            found.append(_merge(pin, row, of_row.get(row.id) or cursor))
        else:
            found.append(Change(name, "create", pin, cursor=cursor))

    gone = [
        Change(name, "retire", cursor.pin, by_id.get(cursor.periodic_task_id or 0), cursor)
        for name, cursor in of_entry.items()
        if cursor.is_pinned and name not in table.pins and name not in table.problems
    ]
    return found + _pair_renames(found, gone)


def _merge(pin: Fields, row: Row, cursor: Cursor | None) -> Change:
    last, theirs = cursor.pin if cursor else None, dict(row.fields)
    retired = bool(cursor and cursor.retired_at)
    if retired and last:
        theirs["enabled"] = theirs["enabled"] or last.get(WAS_ENABLED, True)
    if last:
        merged = {
            **theirs,
            **{n: v for n, v in {**UNSAID, **pin}.items() if n in theirs.keys() - overrides(last, theirs)},
        }
    else:  # Stock beat overwrote what an entry states at every start, so none of that can be a person's edit.
        merged = {name: pin.get(name, value) for name, value in theirs.items()}
    fields = {name: (row.fields[name], value) for name, value in merged.items() if row.fields[name] != value}
    action: Any = "revive" if retired else "update" if fields else "keep"
    return Change(pin["name"], action, pin, row, cursor, fields, overrides(pin, merged))


def _pair_renames(found: list[Change], gone: list[Change]) -> list[Change]:
    """An entry that comes as another with the same call goes is that entry renamed. Returns the rest of `gone`."""

    def call(change: Change) -> tuple[str, ...]:
        assert change.pin
        return registry.policy(change.pin["task"]).name, change.pin["args"], change.pin["kwargs"]

    leaving: dict[tuple[str, ...], list[Change]] = {}
    for change in gone:
        if change.row:
            leaving.setdefault(call(change), []).append(change)
    for index, new in enumerate(found):
        if new.action == "create" and not new.cursor and new.pin and (candidates := leaving.get(call(new))):
            schedule = new.pin["schedule"]
            old = next((c for c in candidates if c.pin and c.pin["schedule"] == schedule), candidates[0])
            candidates.remove(old)
            gone.remove(old)
            assert old.row
            found[index] = _merge(new.pin, old.row, old.cursor)
            found[index].action = "rename"
    return gone


def apply(batch: Sequence[Change], now: datetime) -> bool:
    """Returns whether all of them could be."""
    failed = []

    def give_up(change: Change, error: Exception) -> None:
        failed.append(change)
        logger.error("CELERY_BEAT_SCHEDULE[%r] cannot be applied: %s", change.name, summary(error))

    together_or_alone(batch, lambda some: _apply(some, now), give_up)
    return not failed


def _apply(batch: Sequence[Change], now: datetime) -> None:
    """A renamed entry keeps its row and its cursor, and so its history, its overrides and its place in time."""
    writer = rows.Writer()
    created = _create([change for change in batch if change.action == "create"], writer, now)
    new_cursors = []
    for change in batch:
        assert change.pin
        row_id = change.row.id if change.row else created.get(change.name)
        values = {name: new for name, (_, new) in change.fields.items()}
        state: Fields = {"pin": change.pin, "retired_at": None, "periodic_task_id": row_id, "digest": None}
        if change.action == "retire":
            was_enabled = change.row.fields["enabled"] if change.row else not _was_switched_off(change.cursor)
            state |= {"pin": {**change.pin, WAS_ENABLED: was_enabled}, "retired_at": now}
            values = {"enabled": False}
        if values and row_id:
            rows.periodic_tasks().filter(pk=row_id).update(**writer.columns(values))
        if change.cursor:
            Cursor.objects.filter(pk=change.cursor.pk).update(**state)
        else:
            new_cursors.append(Cursor(name=change.name, job=change.pin["task"], position=now, since=now, **state))
    Cursor.objects.bulk_create(
        new_cursors, update_conflicts=True, unique_fields=["periodic_task"], update_fields=["pin", "digest"]
    )


def restore(cursors: Sequence[Cursor], now: datetime) -> None:
    """Bring back pinned rows that were overwritten, or deleted, perhaps along with a crontab that they shared."""
    names = [cursor.pin["name"] for cursor in cursors if cursor.pin]
    recreated = dict(rows.periodic_tasks().filter(name__in=names).values_list("name", "pk"))
    displaced = Cursor.objects.filter(periodic_task__in=recreated.values())
    # A pinned one is restored in its turn, and must not look as if someone had disabled it.
    displaced.filter(Q(pin__isnull=True) | Q(retired_at__isnull=False)).update(enabled=False)
    displaced.update(periodic_task=None, wake_at=None)
    batch = []
    for cursor, name in zip(cursors, names, strict=True):
        row = rows.read([recreated[name]])[0] if name in recreated else None
        pin = {key: value for key, value in (cursor.pin or {}).items() if key != WAS_ENABLED}
        batch.append(Change(name, "keep" if row else "create", pin, row, cursor))
    apply(batch, now)


def note_enabled(cursor: Cursor, enabled: bool) -> None:
    """Before a pinned row is deleted, since no owner may have read its last edit."""
    Cursor.objects.filter(pk=cursor.pk).update(pin={**(cursor.pin or {}), WAS_ENABLED: enabled})


def _was_switched_off(cursor: Cursor | None) -> bool:
    """Whether its row, which is gone, was disabled against its pin: by a person, or as a spent one-off."""
    if not cursor or not cursor.pin or not cursor.pin.get("enabled", True):
        return False
    was_read = bool(cursor.timing or cursor.problem)
    return not cursor.pin.get(WAS_ENABLED, cursor.enabled or not was_read)


def reset(cursor: Cursor, keeping: Container[str] = ()) -> None:
    """Drop a row's overrides."""
    assert cursor.pin
    pinned = {name: value for name, value in {**UNSAID, **cursor.pin}.items() if name not in keeping}
    rows.periodic_tasks().filter(pk=cursor.periodic_task_id).update(**rows.Writer().columns(pinned))


def _as_created(change: Change) -> Fields:
    assert change.pin
    return {**change.pin, "enabled": False} if _was_switched_off(change.cursor) else change.pin


def _create(batch: list[Change], writer: rows.Writer, now: datetime) -> dict[str, int]:
    new = (
        PeriodicTask(
            **writer.columns(_as_created(change)),
            last_run_at=change.cursor.last_slot if change.cursor else None,
            total_run_count=change.cursor.fired if change.cursor else 0,
        )
        for change in batch
    )
    tasks = rows.periodic_tasks().bulk_create(map(framework.refuse_overlong, new))
    # A new task's slots start at this time, which must come from the database's clock.
    rows.periodic_tasks().filter(pk__in=[task.pk for task in tasks]).update(date_changed=now)
    return {task.name: task.pk for task in tasks}
