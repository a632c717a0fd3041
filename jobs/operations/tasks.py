"""Pausing a periodic task or a group, and dropping a task's overrides."""

from collections.abc import Container
from datetime import datetime
from typing import Any

from django.db.models import F, Q, QuerySet
from django.utils import timezone
from django_celery_beat.models import PeriodicTask

from teei.jobs import conf, db
from teei.jobs.errors import Refused
from teei.jobs.ledger.journal import log
from teei.jobs.models import BasePause, Cursor, JobPause, Origin, Pause
from teei.jobs.policies import registry
from teei.jobs.schedule import cursors, pins, rows
from teei.jobs.schedule.clamping import clamped_times
from teei.jobs.text import some, storable, suggest

NAMED = 10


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
) -> str:
    """Skip the slots of a periodic task or a group, and hold back its runs that have not started.

    Only a resume cuts a pause short. Returns what to say in place of "Paused", if that would mislead.
    """
    scope, target = _scope(task, group)
    now = db.now()
    if until and until <= now:
        raise Refused(f"{until:%Y-%m-%d %H:%M %Z} has already passed. Give a later time, or none.")
    with db.atomic():
        if longer := longest(_locked(scope, now), until):
            return f"{target} is paused already, and that pause stays. {in_full(longer)} To shorten it, resume first."
        Pause.reaching_past(now).filter(**scope).update(until=now)
        Pause.objects.create(since=now, until=until, who=storable(who, 200), why=storable(why, 1000), **scope)
        log("pause", target, who, why, cursor_id=scope.get("cursor_id"))
    if task and until and (wider := _wider(task, until)):
        return f"Paused {target} {ending(until)}, but after that it is still held. {in_full(wider)}"
    if task and task.enabled and task.clocked_id and (slot := _only_slot(task)) and slot <= (until or slot):
        return f"Paused {target} {ending(until)}. Its one slot falls in the pause, and will be skipped."
    return ""


def resume(task: PeriodicTask | None = None, *, group: str | None = None, who: str, why: str = "") -> str:
    """The next run is the next slot. Returns what to say in place of "Resumed", if that would mislead."""
    scope, target = _scope(task, group, must_exist=False)
    now = db.now()
    with db.atomic():
        wider = _wider(task, now) if task else None
        if not _locked(scope, now).update(until=now):
            if wider:
                kind, name = ("group", wider.group) if wider.group else ("job", wider.job)
                raise Refused(f"{target} is paused with its {kind}. Resume the {kind} {name!r}. {in_full(wider)}")
            raise Refused(f"{target} is not paused.")
        log("resume", target, who, why, cursor_id=scope.get("cursor_id"))
    if wider:
        return f"The pause of {target} has ended, but it is still held. {in_full(wider)}"
    if task and not task.enabled:
        return f"The pause of {target} has ended, but it is disabled. It runs once it is enabled."
    if not task and (held := _paused_members(scope["group"], now)):
        names = some(held, NAMED)
        return f"Resumed the group {scope['group']}. Each of these is still held by a pause of its own: {names}."
    return ""


def ending(until: datetime | None) -> str:
    return f"until {timezone.localtime(until):%Y-%m-%d %H:%M %Z}" if until else "until it is resumed"


def holding(task: PeriodicTask, cursor_id: int, origin: Origin, now: datetime) -> BasePause | None:
    """The pause that a run of this origin would wait for: the task's own, or else a wider one."""
    return longest(Pause.reaching_past(now).filter(cursor=cursor_id), now) or _wider(task, now, origin)


def reset_to_pinned(task: PeriodicTask, *, keeping: Container[str] = (), who: str, why: str = "") -> None:
    cursor = cursor_of(task)
    if not cursor.is_pinned:
        raise Refused(f"{task.name} has no entry in CELERY_BEAT_SCHEDULE to be reset to.")
    name = (cursor.pin or {})["name"]
    if rows.periodic_tasks().filter(name=name).exclude(pk=task.pk).exists():
        raise Refused(f"{task.name} is pinned as {name!r}, and another task has taken that name. Rename that one.")
    with db.atomic():
        pins.reset(cursor, keeping)
        log("reset", task.name, who, why, cursor_id=cursor.pk)


def _scope(task: PeriodicTask | None, group: str | None, must_exist: bool = True) -> tuple[dict[str, Any], str]:
    if (task is None) == (not group):
        raise Refused("Name either a periodic task or a group.")
    if task:
        return {"cursor_id": cursor_of(task).pk}, task.name
    group = storable(conf.tidy(group or ""), 1000)
    if must_exist and group not in (known := registry.groups()):
        raise Refused(f"No job is in a group called {group!r}.{suggest(group, known)}")
    return {"group": group}, f"Group {group}"


def _locked(scope: dict[str, Any], now: datetime) -> QuerySet[Pause]:
    """Its pauses, which nobody else adds to or ends until the transaction does."""
    db.rows("SELECT pg_advisory_xact_lock(hashtext('teei:pause'), hashtext(%(scope)s))", scope=ascii(scope))
    return Pause.reaching_past(now).filter(**scope)


def _wider(task: PeriodicTask, moment: datetime, origin: Origin = Origin.SCHEDULE) -> BasePause | None:
    """A pause that holds a task past that moment, and is not its own."""
    policy = registry.policy(task.task.strip())
    of_job = JobPause.reaching_past(moment).filter(job=policy.name, origin__in=("", origin))
    return longest(Pause.reaching_past(moment).filter(group=policy.group), moment) or longest(of_job, moment)


@clamped_times()
def longest(pauses: QuerySet[Any], at_least: datetime | None) -> BasePause | None:
    lasting = Q(until=None) | Q(until__gte=at_least) if at_least else Q(until=None)
    return pauses.filter(lasting).order_by(F("until").desc(nulls_first=True)).first()


def _only_slot(task: PeriodicTask) -> datetime | None:
    (row,) = rows.read([task.pk])
    times = [(row.fields["schedule"] or {}).get("at"), row.fields["start_time"]]
    return max((datetime.fromisoformat(time) for time in times if time), default=None)


def _paused_members(group: str, now: datetime) -> list[str]:
    paused = Pause.reaching_past(now).filter(cursor__periodic_task__isnull=False)
    found = paused.values_list("cursor__name", "cursor__job")
    return sorted({name for name, job in found if registry.policy(job).group == group})


def in_full(pause: BasePause) -> str:
    return f"{pause.account} It lasts {ending(pause.until)}."
