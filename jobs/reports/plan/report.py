"""Everything that `jobs plan` says, as plain data."""

from datetime import datetime, timedelta
from typing import Any

from celery import Celery

from teei.jobs import conf
from teei.jobs.reports.plan.load import Load
from teei.jobs.reports.plan.record import Record, records
from teei.jobs.reports.tasks import RowStatus, once_applied
from teei.jobs.reports.wording import describe
from teei.jobs.schedule import entries, pins
from teei.jobs.schedule.clamping import clamped_times

FIRINGS = 5


@clamped_times()
def report(app: Celery, now: datetime, history: timedelta) -> dict[str, Any]:
    history = min(history, conf.history_age() or history)  # Pruned slots are not missing ones.
    changes = sorted(pins.changes(entries.read(app)), key=lambda change: change.name)
    tasks = sorted(once_applied(changes, now), key=lambda task: task.name)
    start = now.replace(second=0, microsecond=0) + timedelta(minutes=1)
    load = Load(tasks, start, start + timedelta(days=1))
    pending = [_change(change) for change in changes if change.action != "keep"]
    overrides = [
        {"name": task.name, "field": field, "pinned": describe(field, pinned), "row": describe(field, value)}
        for task in tasks
        if task.row.id
        for field, (pinned, value) in task.overrides.items()
    ]
    return {
        "drift": bool(pending or overrides),
        "changes": pending,
        "overrides": overrides,
        "tasks": [_task(task, now) for task in tasks],
        "collisions": [{"names": each.names, "minutes": each.minutes} for each in load.collisions()],
        "every_minute": load.every_minute(),
        "history": [_record(record) for record in records(tasks, now - history, now)],
    }


def _change(change: pins.Change) -> dict[str, Any]:
    fields = change.fields
    if change.action == "create" and change.pin:
        fields = {name: (None, change.pin[name]) for name in ("task", "schedule")}
    return {
        "name": change.name,
        "action": change.action,
        "fields": {
            name: {"from": describe(name, old), "to": describe(name, new)} for name, (old, new) in fields.items()
        },
        "problem": change.problem or None,
    }


def _task(task: RowStatus, now: datetime) -> dict[str, Any]:
    return {
        "name": task.name,
        "pinned": task.cursor.is_pinned,
        "status": task.status,
        "schedule": task.schedule,
        "problem": task.problem or None,
        "next": task.firings(now, FIRINGS),
    }


def _record(record: Record) -> dict[str, Any]:
    counts = {key: getattr(record, key) for key in ("declared", "ran", "missing", "undeclared")}
    return {"name": record.name, "since": record.since, **counts, "skipped": dict(record.skipped)}
