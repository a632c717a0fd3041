"""A periodic task as a Sentry monitor: whether it has one, under which slug, and what Sentry is to expect of it.

Sentry counts in whole minutes. From each check-in it works out when the next is due, and when an open one times out,
and drops the seconds of both. It refuses a whole configuration if one number in it is too large.
"""

import math
import re
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from hashlib import sha256
from typing import Any

from teei.health import conf
from teei.jobs.compat import sentry
from teei.jobs.reports import Policy
from teei.jobs.reports.monitored import Monitored
from teei.jobs.timetable import Cron, Interval, Timetable
from teei.jobs.timetable.cronline import DAY_OF_MONTH, DAY_OF_WEEK, FIELDS, HOUR, Field, Values

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
UNITS = {"week": 7 * 24 * 60, "day": 24 * 60, "hour": 60, "minute": 1}

LONGEST_SLUG = 50
LONGEST_MARGIN = 28 * DAY
LONGEST_RUNTIME = 7 * DAY
HIGHEST_THRESHOLD = 720


def chosen_slug(task: Monitored) -> str | None:
    """None if HEALTH_SENTRY_MONITORS gives the periodic task no monitor."""
    chosen = conf.sentry_monitors()
    if chosen == [conf.AS_THE_SDK]:
        # The SDK sends the bare name, and leaves it to Sentry to make a slug of that.
        return task.name if _suits_the_sdk(task.timetable) and not sentry.excludes(task.name) else None
    names = task.name.lower(), task.policy.name.lower()
    is_chosen = any(name == pattern or fnmatchcase(name, pattern) for pattern in chosen for name in names)
    return slug(task.name) if is_chosen else None


def slug(name: str) -> str:
    """A name that Sentry would have to change gets a digest, so that two tasks never share a monitor."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")
    if plain == name and len(name) <= LONGEST_SLUG and not name.isdigit():
        return name
    return f"{plain[-(LONGEST_SLUG - 7) :].strip('-') or 'task'}-{sha256(name.encode()).hexdigest()[:6]}"


def config(table: Timetable | None, policy: Policy, slot: datetime, wait: timedelta = timedelta(0)) -> Any:
    """None for a one-off or a polled schedule, of which Sentry can expect nothing.

    `wait` is how long it will be until the run's next attempt is due.
    """
    if not table or not (schedule := _schedule(table, slot.year)):
        return None
    grace, limit = timedelta(seconds=policy.grace), _time_limit(policy)
    # Sentry adds an interval in the monitor's wall time, and ours is real time. Its slots may also have seconds.
    zone, dropped = (table.zone.key, timedelta(0)) if schedule["type"] == "crontab" else ("UTC", MINUTE)
    # Up to a stretch since the last renewal, a wait too short to be announced, and then the next attempt.
    longest_silence = stretch(policy) + max(wait, stretch(policy)) + grace + limit
    threshold = policy.critical_after and min(policy.critical_after, HIGHEST_THRESHOLD)
    return {
        "schedule": schedule,
        "timezone": zone,
        "checkin_margin": _minutes(min(grace + timedelta(seconds=policy.jitter) + dropped, LONGEST_MARGIN)),
        "max_runtime": _minutes(min(longest_silence + MINUTE, LONGEST_RUNTIME)),
        **({"failure_issue_threshold": threshold} if threshold else {}),
    }


def stretch(policy: Policy) -> timedelta:
    """A run of many attempts renews its check-in once in each stretch of this length."""
    return min(max(_time_limit(policy), MINUTE), DAY)


def _time_limit(policy: Policy) -> timedelta:
    return timedelta(seconds=policy.time_limit) if policy.time_limit else LONGEST_RUNTIME


def _suits_the_sdk(table: Timetable | None) -> bool:
    return isinstance(table, Cron) or (isinstance(table, Interval) and table.every >= MINUTE)


@lru_cache(maxsize=4096)
def _schedule(table: Timetable, year: int) -> dict[str, Any] | None:
    if isinstance(table, Cron) and not table.line.needs_both_days:
        return {"type": "crontab", "value": " ".join(map(_cron_field, FIELDS, table.line))}
    if isinstance(table, Interval):
        return _interval(table.every)
    # Sentry has no solar events, and fires when either day field matches. It is told the longest gap instead.
    start = datetime(year - 1, 1, 1, tzinfo=UTC)
    gap = _longest_gap(table, start, start + 366 * DAY * (30 if isinstance(table, Cron) else 2))
    return _interval(gap) if gap else None


def _longest_gap(table: Timetable, start: datetime, end: datetime) -> timedelta:
    """It steps by half a day at least, which is too little to step over a day without a slot."""
    longest, slot = timedelta(0), table.after(start)
    while slot and slot < end and (following := table.after(slot + DAY / 2)):
        if following - slot > longest:
            longest = max(longest, following - (table.before(following) or slot))
        slot = following
    return longest


def _cron_field(field: Field, values: Values) -> str:
    """A star means more to Sentry than every value. For a day, that the other day field alone decides. For the hour
    or the minute, that the line follows real time over a clock change, as ours do if they list every hour.
    """
    is_whole = len(values.numbers) == field.high - field.low + 1
    return "*" if is_whole and field in (HOUR, DAY_OF_MONTH, DAY_OF_WEEK) else values.text


def _interval(every: timedelta) -> dict[str, Any]:
    minutes = _minutes(every)
    unit, size = next((unit, size) for unit, size in UNITS.items() if minutes % size == 0)
    return {"type": "interval", "value": minutes // size, "unit": unit}


def _minutes(time: timedelta) -> int:
    return max(1, math.ceil(time / MINUTE))
