"""Reading a cron line as people type it. Celery's parser gives each term its meaning."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from celery.schedules import crontab, crontab_parser

from teei.jobs.compat.tasks import READS_MONTH_NAMES, as_written

from .base import BadSchedule
from .every import what_to_write

LONGEST_LINE = 1000
LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
DAY_NAMES = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# Celery's patterns match only a prefix, so alone they would read "1-5-9" as "1-5" and "monkey" as Monday.
TERM = re.compile(r"(?:\*|(?P<first>[a-z0-9]+)(?:-(?P<last>[a-z0-9]+))?)(?:/(?P<step>[0-9]+))?")

TYPOGRAPHY = str.maketrans("\u2013\u2014\u2212\u2018\u2019\u201c\u201d", "---''\"\"")
# The # of "mon#1" starts none.
COMMENT = re.compile(r"""(?<![^\s*'"`])#.*""")
QUOTED = re.compile(r"""^(['"`])(.*?)\1""")
# The space before a path ("/usr/bin/backup") or an offset ("-05:00") is no stray one.
STRAY_SPACE = re.compile(r"(?: (?!/[^ 0-9]|-[0-9]{2}:?[0-9]{2}))?([,/-]) ?")

# What both Celery and the validators of django-celery-beat's admin accept.
PORTABLE = re.compile(r"[0-9]+|[a-z]{3}|([0-9]+-[0-9]+|[a-z]{3}-[a-z]{3})(/[0-9]+)?")


class Values(NamedTuple):
    """One field of a line: what it matches, and a spelling that stock beat reads the same way."""

    numbers: frozenset[int]
    text: str


@dataclass(frozen=True)
class Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()
    top_is_low: bool = False  # Weekday 7 is a second name for Sunday.

    def read(self, text: str) -> Values:
        return _read_field(self, re.sub(r"\s+", "", text.lower()))

    def read_term(self, term: str) -> Values:
        parts = TERM.fullmatch("*" if term == "?" else term)
        if not parts:
            raise self.refusal(term)
        step = int(parts["step"] or 1)
        if step == 0:
            raise BadSchedule(f"The {self.name} field has a step of 0 in {term!r}. A step is 1 or more.")
        if not parts["first"]:
            numbers = self.expand(parts[0], self.high)
            return Values(numbers, parts[0] if step <= self.high else as_ranges(numbers))
        top = self.high + self.top_is_low
        first = self.number(parts["first"])
        last = self.number(parts["last"]) if parts["last"] else top if parts["step"] else first
        portable = PORTABLE.fullmatch(term) and first <= last <= self.high and step <= self.high
        if self is MONTH and not READS_MONTH_NAMES and re.search("[a-z]", term):
            portable = False
        if first > self.high:
            first, last = self.low, last % top
        numbers = self.expand(f"{first}-{last}/{step}", max(last, self.high))
        return Values(numbers, term if portable else as_ranges(numbers))

    def expand(self, term: str, top: int) -> frozenset[int]:
        numbers = crontab_parser(top - self.low + 1, self.low).parse(term)
        return frozenset(self.low if number > self.high else number for number in numbers)

    def number(self, word: str) -> int:
        if word.isdigit() and self.low <= int(word) <= self.high + self.top_is_low:
            return int(word)
        for number, name in enumerate(self.names, self.low):
            if len(word) >= 3 and name.startswith(word):
                return number
        raise self.refusal(word)

    def refusal(self, text: str) -> BadSchedule:
        problem = f"The {self.name} field cannot take {text!r}." if text else f"The {self.name} field has a gap."
        if re.fullmatch(r"\d*(l|w|lw)|\w+#\d", text):
            return BadSchedule(f"{problem} Celery has no L, W or #. The first Monday of a month is '0 9 1-7 * mon'.")
        names = f" or {self.names[0][:3]} to {self.names[-1][:3]}" if self.names else ""
        return BadSchedule(
            f"{problem} Use {self.low} to {self.high + self.top_is_low}{names}, "
            "*, a list (1,3), a range (1-3) or a step (*/2)."
        )


MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY_OF_MONTH = Field("day of month", 1, 31)
MONTH = Field("month", 1, 12, MONTH_NAMES)
DAY_OF_WEEK = Field("day of week", 0, 6, DAY_NAMES, top_is_low=True)
FIELDS = (MINUTE, HOUR, DAY_OF_MONTH, MONTH, DAY_OF_WEEK)


@lru_cache(maxsize=4096)
def _read_field(field: Field, text: str) -> Values:
    # Stock beat stores a Python list or set given to crontab() with its brackets.
    terms = [field.read_term(term) for term in text.strip("[]{}()").split(",")]
    numbers = frozenset().union(*(term.numbers for term in terms))
    return Values(numbers, ",".join(dict.fromkeys(term.text for term in terms)))


class CronLine(NamedTuple):
    minutes: Values
    hours: Values
    days: Values
    months: Values
    weekdays: Values

    @classmethod
    def read(cls, text: str) -> "CronLine":
        line = cls(*(field.read(part) for field, part in zip(FIELDS, _split(text), strict=True)))
        if min(line.days.numbers) > max(LONGEST_MONTHS[month - 1] for month in line.months.numbers):
            months = " or ".join(MONTH_NAMES[month - 1].title() for month in sorted(line.months.numbers))
            raise BadSchedule(f"This can never fire: there is no day {min(line.days.numbers)} in {months}.")
        return line

    def __str__(self) -> str:
        return " ".join(field.text for field in self)

    @property
    def follows_real_time(self) -> bool:
        """Debian cron's test for a job that a clock change neither moves nor holds back, plus `0-23` for `*`."""
        return self.minutes.text.startswith("*") or self.hours.text.startswith("*") or len(self.hours.numbers) == 24

    @property
    def needs_both_days(self) -> bool:
        """Whether Celery (both day fields must match) and Unix cron (either) can disagree about this line."""
        return len(self.days.numbers) < 31 and len(self.weekdays.numbers) < 7


def tidy(text: str) -> str:
    """In lower case, without the comment, quotes and dashes that pasting brings, and without stray spaces."""
    if len(text) > LONGEST_LINE:
        raise BadSchedule(f"A cron line can be {LONGEST_LINE} characters long at most.")
    line = " ".join(COMMENT.sub("", text.lower().translate(TYPOGRAPHY)).split())
    if not line and text.strip().startswith("#"):
        raise BadSchedule("That is only a comment. Take away the # before the line.")
    return STRAY_SPACE.sub(r"\1", QUOTED.sub(r"\2", line).strip("'\"` "))


def _split(text: str) -> list[str]:
    line = tidy(text)
    if advice := what_to_write(line):
        raise BadSchedule(f"{line!r} is not a cron line. {advice}")
    if f"@{line}" in SHORTHANDS:
        raise BadSchedule(f"{line!r} is not a cron line. Write @{line}.")
    if line.startswith("@") and line not in SHORTHANDS:
        raise BadSchedule(f"{line!r} is not a schedule. The shorthands, each used alone, are {', '.join(SHORTHANDS)}.")
    parts = SHORTHANDS.get(line, line).split()
    if len(parts) != len(FIELDS):
        extra = " Leave out any seconds, year or command." if len(parts) > len(FIELDS) else ""
        raise BadSchedule(
            "A cron line has five fields (minute, hour, day of month, month, day of week), "
            f"but {line!r} has {len(parts)}.{extra}"
        )
    return parts


def as_ranges(numbers: Iterable[int]) -> str:
    """`{1, 2, 3, 5}` as `1-3,5`."""
    terms = []
    for _, pairs in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        terms += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(terms)


def cron_fields(schedule: crontab) -> tuple[str, str, str, str, str]:
    """A Celery crontab's minute, hour, day of month, month and day of week, as text that stock beat reads too."""
    minute, hour, day_of_month, month, day_of_week = as_written(schedule)
    return (
        _spell(MINUTE, minute, schedule.minute),
        _spell(HOUR, hour, schedule.hour),
        _spell(DAY_OF_MONTH, day_of_month, schedule.day_of_month),
        _spell(MONTH, month, schedule.month_of_year),
        _spell(DAY_OF_WEEK, day_of_week, schedule.day_of_week),
    )


def _spell(field: Field, written: object, meant: set[int]) -> str:
    if not meant:
        raise BadSchedule(f"This can never fire: its {field.name} field is empty.")
    try:
        values = field.read(written) if isinstance(written, str) else None
    except BadSchedule:  # Celery accepts more than we do, such as "monkey" for Monday.
        values = None
    return values.text if values and values.numbers == meant else as_ranges(map(int, meant))
