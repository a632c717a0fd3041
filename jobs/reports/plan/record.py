"""Each declared schedule against the slots in the ledger."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Q

from teei.jobs import timetable
from teei.jobs.models import Origin, Run
from teei.jobs.policies import registry
from teei.jobs.reports.tasks import RowStatus
from teei.jobs.schedule import reading
from teei.jobs.schedule.slots import INSTANT


@dataclass
class Record:
    """The slots in (since, until] of one periodic task."""

    name: str
    table: timetable.Timetable
    since: datetime
    until: datetime
    ran: int = 0
    #: By reason.
    skipped: Counter[str] = field(default_factory=Counter)
    #: Runs at times that the declared schedule does not have.
    undeclared: int = 0

    @property
    def declared(self) -> int:
        return self._slots(self.since, self.until)

    @property
    def missing(self) -> int:
        return self.declared - self.ran - self.skipped.total()

    def add(self, slot: datetime, last: datetime | None, skip: str | None) -> None:
        if skip:
            self.skipped += Counter({skip: self._slots(slot - INSTANT, last or slot)})
        elif self.since < slot <= self.until:
            declared = self.table.after(slot - INSTANT) == slot
            self.ran += declared
            self.undeclared += not declared

    def _slots(self, start: datetime, end: datetime) -> int:
        span = self.table.span(max(start, self.since), min(end, self.until))
        return span.count if span else 0


def records(tasks: Iterable[RowStatus], since: datetime, now: datetime) -> list[Record]:
    """For the tasks that a beat has scheduled. What came before a task's present timing is not compared."""
    found = {}
    for task in tasks:
        cursor = task.cursor
        if cursor.pk and cursor.enabled and task.timetable and cursor.kind != "polled":
            # The owner may be about to account for the newest slots.
            settled = max(min(cursor.position, now), now - timedelta(seconds=registry.policy(cursor.job).grace))
            found[cursor.pk] = Record(task.name, _declared(task), *task.window(max(since, cursor.since), settled))
    runs = Run.objects.filter(Q(slot__gt=since) | Q(until__gt=since), origin=Origin.SCHEDULE, cursor__in=found)
    for cursor_id, slot, last, skip in runs.values_list("cursor", "slot", "until", "skip").iterator():
        found[cursor_id].add(slot, last, skip)
    return list(found.values())


def _declared(task: RowStatus) -> timetable.Timetable:
    """What the code says, if the task is pinned; else what its row says."""
    cursor, timing = task.cursor, task.cursor.timing or {}
    if cursor.is_pinned and cursor.pin:
        anchor = datetime.fromisoformat(timing["anchor"]) if "anchor" in timing else cursor.since
        timing = reading.timing(cursor.pin, cursor.pin, anchor)
    return timetable.parse(timing)
