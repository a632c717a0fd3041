"""A periodic task as a Sentry monitor."""

import math
import re
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from itertools import islice, pairwise
from typing import Any

from teei.jobs.reports import Policy
from teei.jobs.timetable import Cron, Interval, Timetable
from teei.jobs.timetable.cronline import FIELDS, Field, Values

LONGEST_SLUG = 50
#: Sentry refuses a longer margin or run time.
MOST_MINUTES = 28 * 24 * 60
UNITS = {"week": 7 * 24 * 60, "day": 24 * 60, "hour": 60, "minute": 1}


def slug(name: str) -> str:
    """A name that Sentry would have to change gets a digest, so that two tasks never share a monitor."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")
    if plain == name and len(name) <= LONGEST_SLUG and not name.isdigit():
        return name
    return f"{plain[-(LONGEST_SLUG - 7) :].strip('-') or 'task'}-{sha256(name.encode()).hexdigest()[:6]}"


def config(table: Timetable | None, policy: Policy, slot: datetime) -> Any:
    """None for a one-off or a polled schedule, of which Sentry can expect nothing."""
    if not table or not (schedule := _schedule(table, slot.year)):
        return None
    longest_run = policy.time_limit * policy.attempts + policy.grace if policy.time_limit else math.inf
    return {
        "schedule": schedule,
        "timezone": table.zone.key,
        "checkin_margin": _minutes(policy.grace),
        "max_runtime": _minutes(longest_run),
        **({"failure_issue_threshold": policy.critical_after} if policy.critical_after else {}),
    }


@lru_cache(maxsize=4096)
def _schedule(table: Timetable, year: int) -> dict[str, Any] | None:
    if isinstance(table, Cron) and not table.line.needs_both_days:
        return {"type": "crontab", "value": " ".join(map(_cron_field, FIELDS, table.line))}
    if isinstance(table, Interval):
        return _interval(table.every)
    # Sentry has no solar events, and fires when either day field matches. It is told the longest gap instead.
    start = datetime(year - 1, 1, 1, tzinfo=table.zone)
    span = timedelta(days=366 * (30 if isinstance(table, Cron) else 2))
    gaps = [b - a for a, b in pairwise(islice(table.between(start, start + span), 5000))]
    return _interval(max(gaps)) if gaps else None


def _cron_field(field: Field, values: Values) -> str:
    """A field that lists every value is written as a star, or Sentry would take it as one more day to fire on."""
    return "*" if len(values.numbers) == field.high - field.low + 1 else values.text


def _interval(every: timedelta) -> dict[str, Any]:
    minutes = math.ceil(every / timedelta(minutes=1))
    unit, size = next((unit, size) for unit, size in UNITS.items() if minutes % size == 0)
    return {"type": "interval", "value": minutes // size, "unit": unit}


def _minutes(seconds: float) -> int:
    return max(1, math.ceil(min(seconds / 60, MOST_MINUTES)))
