"""django-celery-beat's rows, read and written as plain fields that can be compared with a pinned entry."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import current_app
from django.conf import settings
from django.db.models import Model, QuerySet
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule

from teei.jobs import conf, db
from teei.jobs.schedule.clamping import clamped_times

Fields = dict[str, Any]

#: A custom schedule has no table of its own. Its row is clocked for a time that never comes, so stock beat ignores it.
NEVER = datetime(2999, 1, 1, tzinfo=UTC)

AS_THEY_ARE = ("name", "task", "priority", "expire_seconds", "one_off", "enabled", "description")
OPTIONAL_TEXT = ("queue", "exchange", "routing_key")
JSON_TEXT = {"args": "[]", "kwargs": "{}", "headers": "{}"}
TIMES = ("start_time", "expires")
CRON = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")

# SQL, because the ORM raises while loading a crontab with a bad zone, and one broken row must not hide the rest.
TABLES = """django_celery_beat_periodictask p
    LEFT JOIN django_celery_beat_crontabschedule cr ON cr.id = p.crontab_id
    LEFT JOIN django_celery_beat_intervalschedule i ON i.id = p.interval_id
    LEFT JOIN django_celery_beat_solarschedule s ON s.id = p.solar_id
    LEFT JOIN django_celery_beat_clockedschedule cl ON cl.id = p.clocked_id"""
MEANING = """p.name, p.task, p.args, p.kwargs, p.queue, p.exchange, p.routing_key, p.headers, p.priority, p.expires,
    p.expire_seconds, p.one_off, p.start_time, p.enabled, cr.minute, cr.hour, cr.day_of_month, cr.month_of_year,
    cr.day_of_week, cr.timezone, i.every, i.period, s.event, s.latitude, s.longitude, cl.clocked_time"""
DIGEST = f"hashtextextended(ROW({MEANING})::text, 0)"
READ = f"""
SELECT p.id, p.description, p.last_run_at, p.total_run_count, p.date_changed, {MEANING}, {DIGEST} AS digest
FROM {TABLES} WHERE %(ids)s::int[] IS NULL OR p.id = ANY(%(ids)s::int[]) ORDER BY p.id
"""


@dataclass(frozen=True)
class Row:
    id: int
    digest: int
    last_run_at: datetime | None
    total_run_count: int
    date_changed: datetime
    fields: Fields


def periodic_tasks() -> QuerySet[PeriodicTask]:
    return PeriodicTask.objects.using(conf.database())


@clamped_times()
def read(ids: Iterable[int] | None = None) -> list[Row]:
    return [
        Row(row["id"], row["digest"], row["last_run_at"], row["total_run_count"], row["date_changed"], _fields(row))
        for row in db.rows(READ, ids=None if ids is None else list(ids))
    ]


def _fields(row: dict[str, Any]) -> Fields:
    return {
        "schedule": _schedule(row),
        **{name: row[name] for name in AS_THEY_ARE},
        **{name: row[name] or None for name in OPTIONAL_TEXT},
        **{name: canonical(row[name] or empty) for name, empty in JSON_TEXT.items()},
        **{name: instant(row[name]) for name in TIMES},
    }


def _schedule(row: dict[str, Any]) -> Fields | None:
    """In the order in which django-celery-beat chooses, should a row have two."""
    if row["period"] is not None:
        with suppress(TypeError, OverflowError):
            return {"kind": "interval", "seconds": timedelta(**{row["period"]: row["every"]}).total_seconds()}
    if row["minute"] is not None:
        line = " ".join("".join(row[field].split()) or "*" for field in CRON)
        zone_aware = getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True)
        return {"kind": "cron", "line": line, "zone": row["timezone"] if zone_aware else app_zone()}
    if row["event"] is not None:
        return {
            "kind": "solar",
            "event": row["event"],
            **{axis: float(row[axis]) for axis in ("latitude", "longitude")},
        }
    if row["clocked_time"] is not None:
        return {"kind": "clocked", "at": instant(row["clocked_time"])}
    return None


def canonical(text: str) -> str:
    """JSON with its spacing made regular, so that retyping it is no edit. Anything else is kept, to be reported."""
    try:
        return json.dumps(json.loads(text))
    except (ValueError, RecursionError):
        return text if text.strip() else "null"


def instant(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat() if moment else None


def app_zone() -> str:
    return str(current_app.timezone)


class Writer:
    """Turns fields into columns. Schedule rows are shared between tasks, so one is found or added, never edited."""

    def __init__(self) -> None:
        self._schedules: dict[str, Model] = {}

    def columns(self, fields: Fields) -> dict[str, Any]:
        columns = {name: fields[name] for name in (*AS_THEY_ARE, *OPTIONAL_TEXT, *JSON_TEXT) if name in fields}
        columns |= {name: fields[name] and datetime.fromisoformat(fields[name]) for name in TIMES if name in fields}
        if "schedule" in fields:
            column, model, values = _schedule_columns(fields["schedule"])
            if (key := repr(values)) not in self._schedules:
                schedules = model._default_manager.using(conf.database())
                # bulk_create sends no signal, whose receiver would write to whichever database the routers pick.
                self._schedules[key] = schedules.filter(**values).first() or schedules.bulk_create([model(**values)])[0]
            columns |= dict.fromkeys(("crontab_id", "interval_id", "solar_id", "clocked_id"))
            columns[column] = self._schedules[key].pk
        return columns


def _schedule_columns(schedule: Fields) -> tuple[str, type[Model], dict[str, Any]]:
    match schedule["kind"]:
        case "cron":
            values = dict(zip(CRON, schedule["line"].split(), strict=True))
            return "crontab_id", CrontabSchedule, {**values, "timezone": schedule["zone"]}
        case "interval" if float(schedule["seconds"]).is_integer():
            return "interval_id", IntervalSchedule, {"every": int(schedule["seconds"]), "period": "seconds"}
        case "interval":
            return (
                "interval_id",
                IntervalSchedule,
                {"every": round(schedule["seconds"] * 1e6), "period": "microseconds"},
            )
        case "solar":
            return "solar_id", SolarSchedule, {name: str(schedule[name]) for name in ("event", "latitude", "longitude")}
    return "clocked_id", ClockedSchedule, {"clocked_time": datetime.fromisoformat(schedule["at"])}
