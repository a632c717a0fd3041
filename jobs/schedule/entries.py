"""The pinned table: `CELERY_BEAT_SCHEDULE` as fields, and which version of it the rows follow."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from hashlib import sha256
from typing import Any

from celery import Celery, schedules
from django.utils import timezone
from django_celery_beat.clockedschedule import clocked
from django_celery_beat.tzcrontab import TzAwareCrontab
from kombu.utils.json import dumps, register_type

from teei.jobs import timetable
from teei.jobs.models import Node, PinnedTable
from teei.jobs.schedule import rows
from teei.jobs.schedule.rows import Fields
from teei.jobs.text import suggest

ENTRY_KEYS = ("task", "schedule", "args", "kwargs", "options", "relative", "name")
#: django-celery-beat lets an entry set these columns too.
COLUMN_KEYS = ("enabled", "description", "one_off", "start_time", "expires")
#: What to do about the keys that other schedulers read.
OTHERS_KEYS = {"tenant_schemas": " It is sent once, to no tenant. To schedule work for tenants, see docs/tenants.md."}
KNOWN_SCHEDULES = (schedules.crontab, schedules.schedule, schedules.solar, clocked, TzAwareCrontab)
#: A fraction of a second is stored in microseconds, in a 32-bit column.
LONGEST_FRACTIONAL = 2000

try:
    dumps(timedelta(0))
except TypeError:  # Entries often pass one, and their row holds JSON.
    register_type(timedelta, "timedelta", timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds))


@dataclass
class Table:
    pins: dict[str, Fields] = field(default_factory=dict)
    #: Entries that cannot be applied, and why.
    problems: dict[str, str] = field(default_factory=dict)
    #: What an entry says that will have no effect.
    losses: list[tuple[str, str]] = field(default_factory=list)
    #: Schedules that decide by their own `is_due`.
    custom: dict[str, schedules.BaseSchedule] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        return sha256(json.dumps([self.pins, sorted(self.problems)], sort_keys=True).encode()).hexdigest()

    def introduce(self) -> None:
        """Versions are ranked by when a beat first brought them."""
        PinnedTable.objects.bulk_create([PinnedTable(digest=self.digest)], ignore_conflicts=True)

    def is_applied(self) -> bool:
        return PinnedTable.objects.filter(digest=self.digest, applied=True).exists()

    def may_apply(self, now: datetime) -> bool:
        """Old code that wins the lease in a rolling deploy leaves the newer table alone, until a rollback."""
        self.introduce()
        newer = PinnedTable.objects.filter(applied=True, pk__gt=PinnedTable.objects.get(digest=self.digest).pk)
        return not Node.alive(now).filter(kind=Node.Kind.BEAT, table__in=newer.values("digest")).exists()

    def mark_applied(self) -> None:
        PinnedTable.objects.filter(applied=True).update(applied=False)
        PinnedTable.objects.filter(digest=self.digest).update(applied=True)


def read(app: Celery) -> Table:
    app.finalize(auto=True)  # Projects call add_periodic_task from on_after_finalize.
    table = Table()
    for name, entry in {**_built_in(app), **(app.conf.beat_schedule or {})}.items():
        try:
            table.pins[name] = _pin(name, entry, app, table)
        except (TypeError, ValueError, AttributeError) as error:
            table.problems[name] = str(error)
    return table


def _built_in(app: Celery) -> dict[str, Any]:
    """Celery's own clean-up, for a result backend that cannot expire results itself."""
    if not (app.conf.result_expires and app.conf.result_backend) or app.backend.supports_autoexpire:
        return {}
    entry = {"task": "celery.backend_cleanup", "schedule": schedules.crontab(0, 4), "options": {"expires": 12 * 3600}}
    return {"celery.backend_cleanup": entry}


def _pin(name: str, entry: Any, app: Celery, table: Table) -> Fields:
    if not isinstance(entry, Mapping) or not isinstance(entry.get("task"), str) or entry.get("schedule") is None:
        raise ValueError(
            'An entry is a dict with a task\'s name and a schedule: {"task": "app.tasks.x", "schedule": 60}.'
        )
    if max(len(name), len(entry["task"])) > 200:
        raise ValueError("A name may have 200 characters at most.")
    for key in entry.keys() - {*ENTRY_KEYS, *COLUMN_KEYS}:
        advice = OTHERS_KEYS.get(key) or suggest(str(key), ENTRY_KEYS)
        table.losses.append((name, f"{key!r} is not a key of an entry.{advice}"))

    schedule = entry["schedule"]
    if not isinstance(schedule, int | float | timedelta) and not hasattr(schedule, "is_due"):
        raise ValueError(f"The schedule {schedule!r} is not a number of seconds, a timedelta or a crontab(...).")
    schedule = schedules.maybe_schedule(schedule, entry.get("relative", False), app)
    pin = {
        "name": name,
        "task": entry["task"].strip(),
        "args": _json("args", entry.get("args") or [], list | tuple),
        "kwargs": _json("kwargs", entry.get("kwargs") or {}, dict),
        **_options(name, dict(entry.get("options") or {}), table),
        **{key: _column(entry[key]) for key in COLUMN_KEYS if key in entry},
    }
    if is_custom(schedule):
        table.custom[name] = schedule
        polled = f"{type(schedule).__module__}.{type(schedule).__qualname__}"
        return {
            **pin,
            "schedule": {"kind": "clocked", "at": rows.instant(rows.NEVER)},
            "one_off": True,
            "polled": polled,
        }
    if getattr(schedule, "relative", False):
        table.losses.append((name, "relative=True has no effect. For slots on the hour or minute, use a crontab."))
    pin["schedule"] = described(schedule)
    timetable.parse({"anchor": rows.instant(rows.NEVER), **pin["schedule"]})
    return {"one_off": True, **pin} if isinstance(schedule, clocked) else pin


def is_custom(schedule: Any) -> bool:
    methods = ("is_due", "remaining_estimate")
    return not any(
        isinstance(schedule, known) and all(getattr(type(schedule), m) is getattr(known, m) for m in methods)
        for known in KNOWN_SCHEDULES
    )


def described(schedule: Any) -> Fields:
    if isinstance(schedule, schedules.crontab):
        try:
            # crontab(nowfun=...) is how an entry gets a zone of its own.
            zone = (schedule.nowfun().tzinfo if schedule.nowfun else None) or schedule.tz
        except LookupError as error:
            raise ValueError(f"Its time zone is unknown: {error}.") from error
        return {"kind": "cron", "line": " ".join(timetable.cron_fields(schedule)), "zone": str(zone)}
    if isinstance(schedule, schedules.solar):
        place = {"latitude": round(float(schedule.lat), 6), "longitude": round(float(schedule.lon), 6)}
        return {"kind": "solar", "event": schedule.event, **place}
    if isinstance(schedule, clocked):
        return {"kind": "clocked", "at": rows.instant(schedule.clocked_time)}
    if schedule.seconds >= 2**31:
        raise ValueError("An interval may be 68 years at most.")
    seconds = schedule.seconds if schedule.seconds < LONGEST_FRACTIONAL else float(round(schedule.seconds))
    return {"kind": "interval", "seconds": seconds}


def _options(name: str, options: dict[str, Any], table: Table) -> Fields:
    pin: Fields = {key: getattr(value := options.pop(key, None), "name", value) or None for key in rows.OPTIONAL_TEXT}
    pin["priority"] = options.pop("priority", None)
    if pin["priority"] is not None and pin["priority"] not in range(256):
        raise ValueError(f"priority={pin['priority']!r} must be a whole number from 0 to 255.")
    pin["headers"] = _json("headers", options.pop("headers", None) or {}, dict)
    expires = options.pop("expires", None)
    expires = options.pop("expire_seconds", None) or expires
    if isinstance(expires, datetime):
        pin["expires"], expires = _column(expires), None
    pin["expire_seconds"] = math.ceil(_seconds("expires", expires)) if expires else None
    if "countdown" in options:
        options["countdown"] = _seconds("countdown", options["countdown"] or 0)

    # The row has no column for the rest, so the pin carries them.
    pin["options"] = {}
    for key, value in options.items():
        try:
            if key in ("task_id", "eta"):
                raise TypeError("each message needs its own")
            pin["options"][key] = json.loads(json.dumps(value))
        except (TypeError, ValueError) as error:
            table.losses.append((name, f"The option {key!r} is left out: {error}."))
    return pin


def _seconds(option: str, value: Any) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not 0 <= seconds < 2**31:
        raise ValueError(f"{option}={value!r} must be a number of seconds or a timedelta.")
    return seconds


def _json(what: str, value: Any, kind: Any) -> str:
    if not isinstance(value, kind):
        raise ValueError(f"Its {what} must be a {'dict' if kind is dict else 'list'}, not {type(value).__name__}.")
    try:
        return rows.canonical(dumps(value))
    except TypeError as error:
        raise ValueError(f"Its {what} cannot be stored in its row: {error}. Compute the value in the task.") from error


def _column(value: Any) -> Any:
    if isinstance(value, datetime):
        return rows.instant(value if timezone.is_aware(value) else timezone.make_aware(value))
    return value
