"""Cron slots, with Celery's reading of the fields and Debian cron's handling of clock changes.

The arithmetic is in whole seconds. A wall time is what the zone's clock shows, counted from 1970 like an instant.
It is ours because cronsim's cannot be used: it fires when either day field matches, answers with a past slot from
inside a repeated hour, and drops a slot where the clock moves by half an hour.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator
from datetime import UTC, date, datetime
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from .base import Span, Timetable
from .cronline import CronLine
from .wording import cron_words
from .zones import DAY, Offsets, offsets_around

EPOCH = date(1970, 1, 1).toordinal()
FIRST_DAY, LAST_DAY = date(2, 1, 1).toordinal(), date(9998, 12, 31).toordinal()


class Day(NamedTuple):
    """The slots that one local date gives rise to: `base` plus each of `seconds`."""

    base: int
    seconds: tuple[int, ...]
    steady: bool  # Far from a clock change, so no other date's slots can mingle with these.


class Cron(Timetable):
    def __init__(self, line: CronLine, zone: ZoneInfo) -> None:
        self.line = line
        self.zone = zone
        self._times = _times_of_day(line.hours.numbers, line.minutes.numbers)

    def after(self, instant: datetime) -> datetime | None:
        now, found = instant.timestamp(), []
        for ordinal in self._dates(self._ordinal(instant) - 1, LAST_DAY):
            base, seconds, steady = self._day(ordinal)
            index = bisect_right(seconds, now - base)
            if index < len(seconds):
                found.append(base + seconds[index])
                if steady or len(found) == 2:
                    break
        return datetime.fromtimestamp(min(found), UTC) if found else None

    def before(self, instant: datetime) -> datetime | None:
        now, found = instant.timestamp(), []
        for ordinal in self._dates(self._ordinal(instant) + 1, FIRST_DAY, step=-1):
            base, seconds, steady = self._day(ordinal)
            if index := bisect_left(seconds, now - base):
                found.append(base + seconds[index - 1])
                if steady or len(found) == 2:
                    break
        return datetime.fromtimestamp(max(found), UTC) if found else None

    def span(self, start: datetime, end: datetime) -> Span | None:
        count, ends, near_changes = 0, [], set[int]()
        for ordinal in self._dates(self._ordinal(start) - 1, min(self._ordinal(end) + 1, LAST_DAY)):
            base, seconds, steady = self._day(ordinal)
            low, high = bisect_right(seconds, start.timestamp() - base), bisect_right(seconds, end.timestamp() - base)
            if low >= high:
                continue
            ends += [base + seconds[low], base + seconds[high - 1]]
            if steady:
                count += high - low
            else:
                near_changes.update(base + second for second in seconds[low:high])
        if not ends:
            return None
        first, last = datetime.fromtimestamp(min(ends), UTC), datetime.fromtimestamp(max(ends), UTC)
        return Span(first, last, count + len(near_changes))

    def words(self) -> str:
        return f"{cron_words(self.line)} ({self.zone.key})"

    def same_period(self, a: datetime, b: datetime) -> bool:
        return self._period(a) == self._period(b)

    def _ordinal(self, instant: datetime) -> int:
        return instant.astimezone(self.zone).toordinal()

    def _dates(self, first: int, last: int, step: int = 1) -> Iterator[int]:
        """The ordinals of the matching dates from `first` to `last`."""
        days, months, weekdays = self.line.days.numbers, self.line.months.numbers, self.line.weekdays.numbers
        ordinal = first
        while (last - ordinal) * step >= 0:
            day = date.fromordinal(ordinal)
            if day.month not in months:
                ordinal += max(29 - day.day, 1) if step > 0 else -day.day
                continue
            if day.day in days and ordinal % 7 in weekdays:
                yield ordinal
            ordinal += step

    def _day(self, ordinal: int) -> Day:
        midnight = (ordinal - EPOCH) * DAY
        offsets = offsets_around(self.zone, midnight)
        if offsets.old == offsets.new:
            return Day(midnight - offsets.old, self._times, True)
        hours, minutes = self.line.hours.numbers, self.line.minutes.numbers
        return Day(0, _across_change(midnight, hours, minutes, offsets, self.line.follows_real_time), False)

    def _period(self, instant: datetime) -> Hashable:
        local = instant.astimezone(self.zone)
        if len(self._times) > 1:
            gap = min(b - a for a, b in pairwise((*self._times, self._times[0] + DAY)))
            second_pass = local.fold and self.line.follows_real_time
            return local.date(), (local.hour * 3600 + local.minute * 60) // gap, bool(second_pass)
        days, months = self._shortest_gap
        if days < 7:
            return local.date()
        if months == 0:
            return local.isocalendar()[:2]
        return _month_number(local) // min(months, 12)

    @cached_property
    def _shortest_gap(self) -> tuple[int, int]:
        """Between matching dates, in days and in calendar months. Weekdays and leap years repeat in 28 years."""
        sample = islice(self._dates(date(2000, 1, 1).toordinal(), date(2028, 12, 31).toordinal()), 400)
        pairs = list(pairwise(map(date.fromordinal, sample)))
        return (
            min(((b - a).days for a, b in pairs), default=365),
            min((_month_number(b) - _month_number(a) for a, b in pairs), default=12),
        )


def _month_number(day: date) -> int:
    return day.year * 12 + day.month - 1


@lru_cache(maxsize=4096)
def _times_of_day(hours: frozenset[int], minutes: frozenset[int]) -> tuple[int, ...]:
    return tuple(hour * 3600 + minute * 60 for hour in sorted(hours) for minute in sorted(minutes))


@lru_cache(maxsize=4096)
def _across_change(
    midnight: int, hours: frozenset[int], minutes: frozenset[int], offsets: Offsets, follows_real_time: bool
) -> tuple[int, ...]:
    """The instants of one date's wall times, when the clock may show each of them twice or never."""
    slots = set()
    for time in _times_of_day(hours, minutes):
        early, late = midnight + time - offsets.old, midnight + time - offsets.new
        shown = [early] * (early < offsets.change) + [late] * (late >= offsets.change)
        slots.update(shown if follows_real_time else shown[:1] or [offsets.change])
    return tuple(sorted(slots))
