"""The arguments of `schedules.set`, checked and turned into the fields of a row."""

import json
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from celery import Task, schedules
from django.utils.asyncio import async_unsafe
from django_celery_beat.models import PeriodicTask

from teei.jobs import db, timetable
from teei.jobs.api.drafts import draft_of
from teei.jobs.compat.tasks import this_app
from teei.jobs.db import tenants
from teei.jobs.models import Origin
from teei.jobs.schedule import cron_text, entries, rows
from teei.jobs.schedule.clamping import YEARS
from teei.jobs.schedule.rows import Fields
from teei.jobs.timetable import BadSchedule, Timetable

KINDS = 'a cron line such as "0 9 * * *", seconds, a timedelta, crontab(...), solar(...) or clocked(...)'


class Wanted(NamedTuple):
    name: str
    fields: Fields
    timetable: Timetable


@async_unsafe("In async code, write `await sync_to_async(schedules.set)(...)`.")
def read(name: str, task: Any, schedule: Any, args: Any, kwargs: Any) -> Wanted:
    name, kwargs = stored_name(name), {} if kwargs is None else kwargs
    if hasattr(task, "get_backend") and hasattr(task.get_backend(), "_job_of"):
        task = task.get_backend()._job_of(task)
    if not isinstance(task, Task):
        raise TypeError(f"{task!r} is not a job. Pass the function that has @job, and not its name.")
    if not isinstance(args, list | tuple):
        raise TypeError(f"args must be a list or a tuple, not {type(args).__name__}. For one argument, write args=[x].")
    if not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}.")
    draft = draft_of(task, Origin.SCHEDULE, args, dict(kwargs))
    args, kwargs = map(json.dumps, json.loads(draft.arguments))
    timing = _timing(schedule)
    table = timetable.parse({"anchor": rows.instant(rows.NEVER), "zone": rows.app_zone(), **timing})
    return Wanted(name, {"task": draft.policy.name, "schedule": timing, "args": args, "kwargs": kwargs}, table)


def stored_name(name: str) -> str:
    """All tenants share the table, and the same code in two of them would otherwise fight over one row."""
    db.require_postgresql()
    if not isinstance(name, str):
        raise TypeError(f'A periodic task\'s name is text, such as "digest-42", not {type(name).__name__}.')
    if not name.strip() or not name.strip().isprintable():
        raise ValueError(f"{name!r} cannot name a periodic task. Give it one line of printable text.")
    stored = f"{tenant}/{name.strip()}" if (tenant := tenants.current()) else name.strip()
    if len(stored) > (most := PeriodicTask._meta.get_field("name").max_length):
        raise ValueError(f"A periodic task's name may have {most} characters, and {stored[:30]!r}… has {len(stored)}.")
    return stored


def _timing(schedule: Any) -> Fields:
    if isinstance(schedule, str):
        return cron_text.as_schedule(cron_text.read(schedule, rows.app_zone()))
    timing = entries.described(_as_celerys(schedule))
    if timing["kind"] == "clocked" and datetime.fromisoformat(timing["at"]).year not in YEARS:
        raise BadSchedule(f"{timing['at']} is too far off. Give a time in the years {YEARS[0]} to {YEARS[-1]}.")
    # A crontab(...) must fit the same columns as a line.
    return _timing(f"{timing['line']} {timing['zone']}") if timing["kind"] == "cron" else timing


def _as_celerys(schedule: Any) -> Any:
    if isinstance(schedule, datetime):
        raise TypeError("For one run at a time, pass clocked(time), from django_celery_beat.clockedschedule.")
    if isinstance(schedule, bool) or not (isinstance(schedule, int | float | timedelta) or hasattr(schedule, "is_due")):
        raise TypeError(f"{schedule!r} is not a schedule. Give {KINDS}.")
    try:
        schedule = schedules.maybe_schedule(schedule, app=this_app())
    except (ValueError, OverflowError):
        raise BadSchedule(f"{schedule!r} seconds is not an interval. One may be 68 years at most.") from None
    if entries.is_custom(schedule):
        raise BadSchedule(
            f"{type(schedule).__name__} decides by its own is_due, which no row can hold. "
            f"Put it in CELERY_BEAT_SCHEDULE, or give {KINDS}."
        )
    if getattr(schedule, "relative", False):
        raise BadSchedule("relative=True would have no effect. For slots on the hour or minute, give a cron line.")
    return schedule
