"""Timetables that need no calendar."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from .base import BadSchedule, Span, Timetable
from .wording import interval_words


class Interval(Timetable):
    """`anchor + k * seconds` for every whole k, in real time whatever the zone's clock does."""

    def __init__(self, seconds: float, anchor: datetime, zone: ZoneInfo) -> None:
        self.every = timedelta(seconds=seconds)
        self.anchor = anchor.astimezone(UTC)
        self.zone = zone
        if self.every <= timedelta(0):
            raise BadSchedule(f"An interval must be longer than zero, but this one is {seconds:g} seconds.")

    def after(self, instant: datetime) -> datetime | None:
        return self._slot(self._index(instant) + 1)

    def before(self, instant: datetime) -> datetime | None:
        return self._slot(-((self.anchor - instant) // self.every) - 1)

    def span(self, start: datetime, end: datetime) -> Span | None:
        first, last = self._index(start) + 1, self._index(end)
        if first > last:
            return None
        return Span(self.anchor + first * self.every, self.anchor + last * self.every, last - first + 1)

    def words(self) -> str:
        return interval_words(self.every)

    def _index(self, instant: datetime) -> int:
        return (instant - self.anchor) // self.every

    def _slot(self, index: int) -> datetime | None:
        try:
            return self.anchor + index * self.every
        except OverflowError:
            return None


class Clocked(Timetable):
    def __init__(self, at: datetime, zone: ZoneInfo) -> None:
        self.at = at.astimezone(UTC)
        self.zone = zone

    def after(self, instant: datetime) -> datetime | None:
        return self.at if self.at > instant else None

    def before(self, instant: datetime) -> datetime | None:
        return self.at if self.at < instant else None

    def words(self) -> str:
        return f"Once, at {self.at.astimezone(self.zone):%Y-%m-%d %H:%M:%S} ({self.zone.key})"


class Polled(Timetable):
    """A custom schedule class. It decides by its own `is_due`, so no slot can be known ahead."""

    def __init__(self, dotted_path: str, zone: ZoneInfo) -> None:
        self.dotted_path = dotted_path
        self.zone = zone

    def after(self, instant: datetime) -> None:
        return None

    def before(self, instant: datetime) -> None:
        return None

    def words(self) -> str:
        return f"Whenever {self.dotted_path} says it is due"
