"""How many slots fall in each minute of a stretch of time, and whose they are."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from teei.jobs.reports.tasks import RowStatus
from teei.jobs.schedule.slots import INSTANT
from teei.jobs.timetable import Timetable
from teei.jobs.timetable.simple import Interval

MINUTE = timedelta(minutes=1)


@dataclass(frozen=True)
class Pattern:
    """Periodic tasks that fire alike, so that thousands of them cost as much to count as one."""

    names: list[str]
    #: {minutes from the start: slots of each task}
    slots: Counter[int]


@dataclass(frozen=True)
class Collision:
    names: list[str]
    minutes: list[datetime]


class Load:
    def __init__(self, tasks: Iterable[RowStatus], start: datetime, end: datetime) -> None:
        """From `start`, which is on a minute, up to but not including `end`."""
        self.start = start.astimezone(UTC)
        self.length = (end - self.start) // MINUTE
        alike: dict[Hashable, Pattern] = {}
        for task in tasks:
            since, until = task.window(self.start - INSTANT, end.astimezone(UTC) - INSTANT)
            if (table := task.timetable) and since < until:
                if (key := (_likeness(table, since), since, until)) not in alike:
                    alike[key] = Pattern([], self._count(table, since, until))
                alike[key].names.append(task.name)
        self._patterns = list(alike.values())

    def per_minute(self) -> list[int]:
        totals = [0] * self.length
        for pattern in self._patterns:
            for minute, slots in pattern.slots.items():
                totals[minute] += slots * len(pattern.names)
        return totals

    def tasks_in(self, minutes: range) -> Counter[str]:
        totals = ((pattern, sum(pattern.slots[minute] for minute in minutes)) for pattern in self._patterns)
        return Counter({name: slots for pattern, slots in totals if slots for name in pattern.names})

    def every_minute(self) -> list[str]:
        return sorted(name for pattern in self._patterns if len(pattern.slots) == self.length for name in pattern.names)

    def collisions(self) -> list[Collision]:
        """The minutes shared by each set of tasks, largest set first. Those that fire every minute are left out."""
        firing: dict[int, list[int]] = {}
        for index, pattern in enumerate(self._patterns):
            for minute in pattern.slots if len(pattern.slots) < self.length else ():
                firing.setdefault(minute, []).append(index)
        shared: dict[tuple[int, ...], list[datetime]] = {}
        for minute, indexes in sorted(firing.items()):
            shared.setdefault(tuple(indexes), []).append(self.start + minute * MINUTE)
        found = (
            Collision(sorted(name for index in indexes for name in self._patterns[index].names), minutes)
            for indexes, minutes in shared.items()
        )
        return sorted((each for each in found if len(each.names) > 1), key=lambda each: -len(each.names))

    def _count(self, table: Timetable, since: datetime, until: datetime) -> Counter[int]:
        if not (isinstance(table, Interval) and table.every < MINUTE):
            return Counter((slot - self.start) // MINUTE for slot in table.between(since, until))
        edges = (self.start + minute * MINUTE - INSTANT for minute in range(self.length))
        spans = (table.span(max(since, edge), min(until, edge + MINUTE)) for edge in edges)
        return Counter({minute: span.count for minute, span in enumerate(spans) if span})


def _likeness(table: Timetable, since: datetime) -> Hashable:
    """Equal for timetables with the same slots in each minute. `parse` gives equal timings one object."""
    if isinstance(table, Interval) and not (table.every % MINUTE and MINUTE % table.every):
        first = table.after(since)
        return table.every, first and first.replace(second=0, microsecond=0)
    return table
