"""Schedules in words."""

from datetime import timedelta

from cron_descriptor import Options, get_description

from .cronline import FIELDS, CronLine, Field, Values, as_ranges

UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def cron_words(line: CronLine) -> str:
    options = Options()
    options.locale_code, options.use_24hour_time_format = "en_US", True
    plain = " ".join(_plainly(field, values) for field, values in zip(FIELDS, line, strict=True))
    words = get_description(plain, options)
    return words + (", when both the date and the weekday match" if line.needs_both_days else "")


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
    return f"{numbers[0]}-{numbers[-1]}/{step}"


def interval_words(every: timedelta) -> str:
    seconds = every.total_seconds()
    unit, size = next(((unit, size) for unit, size in UNITS if seconds % size == 0), ("second", 1))
    count = f"{seconds / size:f}".rstrip("0").rstrip(".")
    return f"Every {unit}" if count == "1" else f"Every {count} {unit}s"
