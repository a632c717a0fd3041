"""Pausing a periodic task or a group, and dropping a task's overrides."""

from datetime import datetime

from django_celery_beat.models import PeriodicTask

from teei.jobs import conf, db
from teei.jobs.errors import Refused
from teei.jobs.ledger.journal import log
from teei.jobs.models import Cursor, Pause
from teei.jobs.policies import registry
from teei.jobs.schedule import cursors, pins, rows
from teei.jobs.text import storable, suggest


def cursor_of(task: PeriodicTask) -> Cursor:
    db.require_postgresql()
    registry.load()
    return cursors.of_row(rows.read([task.pk])[0], db.now())


def as_it_is_now(task: PeriodicTask) -> Cursor:
    """The cursor as the owner will have it once it has read the latest edit. Only the owner saves one."""
    cursor = cursor_of(task)
    cursors.read(cursor, rows.read([task.pk])[0], db.now())
    if cursor.problem:
        raise Refused(f"{task.name} is broken. {cursor.problem}")
    return cursor


def pause(
    task: PeriodicTask | None = None,
    *,
    group: str | None = None,
    until: datetime | None = None,
    who: str,
    why: str = "",
) -> None:
    """Skip the slots of a periodic task or a group, and hold back its runs that have not started."""
    scope, target = _scope(task, group)
    now = db.now()
    if until and until <= now:
        raise Refused(f"{until:%Y-%m-%d %H:%M %Z} has already passed. Give a later time, or none.")
    with db.atomic():
        Pause.reaching_past(now).filter(**scope).update(until=now)
        Pause.objects.create(since=now, until=until, who=storable(who, 200), why=storable(why, 1000), **scope)
        log("pause", target, who, why, cursor_id=scope.get("cursor_id"))


def resume(task: PeriodicTask | None = None, *, group: str | None = None, who: str, why: str = "") -> None:
    """The next run is the next slot: those that fell in the pause stay skipped."""
    scope, target = _scope(task, group, must_exist=False)
    now = db.now()
    with db.atomic():
        if not Pause.reaching_past(now).filter(**scope).update(until=now):
            its_group = task and registry.policy(task.task).group
            if its_group and Pause.reaching_past(now).filter(group=its_group).exists():
                raise Refused(f"{target} is paused with its group. Resume the group {its_group!r}.")
            raise Refused(f"{target} is not paused.")
        log("resume", target, who, why, cursor_id=scope.get("cursor_id"))


def reset_to_pinned(task: PeriodicTask, *, who: str, why: str = "") -> None:
    cursor = cursor_of(task)
    if not cursor.is_pinned:
        raise Refused(f"{task.name} has no entry in CELERY_BEAT_SCHEDULE to be reset to.")
    with db.atomic():
        pins.reset(cursor)
        log("reset", task.name, who, why, cursor_id=cursor.pk)


def _scope(task: PeriodicTask | None, group: str | None, must_exist: bool = True) -> tuple[dict[str, object], str]:
    if (task is None) == (not group):
        raise Refused("Name either a periodic task or a group.")
    if task:
        return {"cursor_id": cursor_of(task).pk}, task.name
    group = conf.tidy(group or "")
    if must_exist and group not in (known := registry.groups()):
        raise Refused(f"No job is in a group called {group!r}.{suggest(group, known)}")
    return {"group": group}, f"Group {group}"
