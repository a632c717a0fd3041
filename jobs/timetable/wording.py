"""Schedules in words."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cronsim import CronSim

from .cronline import DAY_NAMES, FIELDS, CronLine, Field, Values, as_ranges

UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))
ENDINGS = {"1": "st", "2": "nd", "3": "rd"}


@lru_cache(maxsize=4096)
def cron_words(line: CronLine) -> str:
    *fields, weekdays = (_plainly(field, values) for field, values in zip(FIELDS, line, strict=True))
    if not line.needs_both_days:
        return _explain(*fields, weekdays)
    # cronsim would word the two day fields as Unix cron reads them, where either is enough.
    names = " or ".join(DAY_NAMES[day].title() for day in sorted(line.weekdays.numbers))
    return f"{_explain(*fields, '*')}, but only if that day is a {names}"


def _explain(*fields: str) -> str:
    words = CronSim(" ".join(fields), datetime.fromtimestamp(0, UTC)).explain()
    # cronsim ends every number in "th".
    return re.sub(r"(?<=[2-5])([123])th\b", lambda found: found[1] + ENDINGS[found[1]], words)


def _plainly(field: Field, values: Values) -> str:
    """A field spelled from what it matches, so that `*/45` is not called "every 45 minutes"."""
    numbers, size = sorted(values.numbers), field.high - field.low + 1
    if len(numbers) == size:
        return "*"
    step = numbers[1] - numbers[0] if len(numbers) > 3 else 1
    if step == 1 or field.names or numbers != list(range(numbers[0], numbers[-1] + 1, step)):
        return as_ranges(numbers)
    if numbers[0] == field.low and len(numbers) * step == size:
        return f"*/{step}"
    return f"{numbers[0]}-{numbers[-1]}/{step}" if len(numbers) > 4 else as_ranges(numbers)


def interval_words(every: timedelta) -> str:
    seconds = every.total_seconds()
    unit, size = next(((unit, size) for unit, size in UNITS if seconds % size == 0), ("second", 1))
    count = f"{seconds / size:f}".rstrip("0").rstrip(".")
    return f"Every {unit}" if count == "1" else f"Every {count} {unit}s"
