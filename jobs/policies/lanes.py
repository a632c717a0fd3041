"""`JOBS_LANES`: the limits of each lane, read as people write them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver

from teei.jobs import conf
from teei.jobs.text import suggest

UNITS = {
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("min", "m", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
}
SECONDS = {word: seconds for seconds, words in UNITS.items() for word in words}
RATE = re.compile(r"(\d{1,9}|\d{1,3}(?:[,_ ]\d{3}){1,2}) ?(?:/|per|every|each|in|an|a) ?(\d{1,4})? ?([a-z]+)")


class Rate(NamedTuple):
    """No more than so many starts in any window of so many seconds."""

    starts: int
    seconds: int

    def __str__(self) -> str:
        unit = max(unit for unit in UNITS if self.seconds % unit == 0)
        return f"{self.starts:,}/{f'{self.seconds // unit} ' * (self.seconds > unit)}{UNITS[unit][0]}"


@dataclass(frozen=True)
class Limits:
    """None is no limit. Those that end in `_each` are for one partition."""

    seats: int | None = None
    rate: Rate | None = None
    seats_each: int | None = None
    rate_each: Rate | None = None
    #: One sentence for each limit that could not be read.
    problems: tuple[str, ...] = ()

    @property
    def of_each(self) -> str:
        """What one partition gets, in words."""
        seats = self.seats_each and f"{self.seats_each:,} seat{'s' * (self.seats_each > 1)}"
        return " and ".join(str(limit) for limit in (seats, self.rate_each) if limit)

    @cached_property
    def terms(self) -> dict[str, Any]:
        """As the database's functions take them."""
        return {name: limit for name in READERS if (limit := getattr(self, name)) is not None}

    @cached_property
    def terms_json(self) -> str:
        return json.dumps(self.terms)


#: A system check names an unknown lane. Until it is fixed, this applies.
UNKNOWN = Limits(seats=1)


@cache
def declared() -> dict[str, Limits]:
    return {conf.tidy(lane): _limits(given) for lane, given in getattr(settings, "JOBS_LANES", {}).items()}


def of(lane: str) -> Limits:
    return declared().get(lane, UNKNOWN)


@receiver(setting_changed)
def _forget(**_: Any) -> None:
    declared.cache_clear()


def _limits(given: Any) -> Limits:
    limits, problems = {}, []
    for spelled, value in given.items() if isinstance(given, Mapping) else [("seats", given)]:
        if (name := conf.tidy(str(spelled))) not in READERS:
            problems.append(f"{spelled!r} is not one of {', '.join(READERS)}.{suggest(name, READERS)}")
        elif value is not None:
            try:
                limits[name] = READERS[name](value)
            except ValueError as wanted:
                problems.append(f"{name} is {value!r}; it must be {wanted}.")
    if not (limits or problems):
        problems.append(f"It has no limit. Give it a number of seats, or a dict with any of {', '.join(READERS)}.")
    # Its runs wait, which health reports. To guess might pass a limit that somebody has promised to keep.
    return Limits(seats=0, problems=tuple(problems)) if problems else Limits(**limits)


def _seats(value: Any) -> int:
    if type(value) is not int or not 0 < value < 2**31:
        hint = f". For a rate, write {{'rate': {value!r}}}" if isinstance(value, str) and "/" in value else ""
        raise ValueError(f"a whole number, at least 1{hint}")
    return value


def _rate(value: Any) -> Rate:
    found = isinstance(value, str) and RATE.fullmatch(" ".join(value.casefold().split()))
    if found and found[3] in SECONDS:
        rate = Rate(int(re.sub(r"\D", "", found[1])), int(found[2] or 1) * SECONDS[found[3]])
        if all(rate):
            return rate
    raise ValueError("a whole number of starts in some time, such as '10/s', '1000 per hour' or '1 per 5 seconds'")


READERS: dict[str, Any] = {"seats": _seats, "rate": _rate, "seats_each": _seats, "rate_each": _rate}
