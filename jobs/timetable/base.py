from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo


class BadSchedule(ValueError):
    """A schedule that cannot be read or can never fire. The message is a sentence for people."""


class Span(NamedTuple):
    first: datetime
    last: datetime
    count: int  # type: ignore[assignment]  # Hides tuple.count, which nobody needs here.


class Timetable(ABC):
    """The slots of one schedule. Takes aware datetimes in any zone, and answers in UTC."""

    zone: ZoneInfo

    @abstractmethod
    def after(self, instant: datetime) -> datetime | None:
        """The first slot strictly after an instant."""

    @abstractmethod
    def before(self, instant: datetime) -> datetime | None:
        """The last slot strictly before an instant."""

    @abstractmethod
    def words(self) -> str:
        """What the schedule means, as a phrase with no full stop."""

    def between(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """The slots after `start`, up to and including `end`."""
        slot = self.after(start)
        while slot is not None and slot <= end:
            yield slot
            slot = self.after(slot)

    def span(self, start: datetime, end: datetime) -> Span | None:
        """The ends and the size of `between(start, end)`, or None if that is empty."""
        slots = list(self.between(start, end))
        return Span(slots[0], slots[-1], len(slots)) if slots else None

    def same_period(self, a: datetime, b: datetime) -> bool:
        """Whether two instants share one period (hour, day, week...) of this timetable. Only cron has periods."""
        return False
