"""Decides what becomes of each due slot of one periodic task. Pure: the time and the pauses are arguments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

from teei.jobs.models import Cursor, Skip
from teei.jobs.timetable import Span, Timetable

INSTANT = timedelta(microseconds=1)
ALWAYS = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Window:
    """Slots after `since`, up to and including `until`, are skipped."""

    skip: Skip
    until: datetime
    since: datetime = ALWAYS


@dataclass
class Decision:
    #: Every slot up to here is in `runs` or `gaps`, or was accounted for before.
    position: datetime
    runs: list[datetime] = field(default_factory=list)
    gaps: list[tuple[Span, Skip]] = field(default_factory=list)


def decide(table: Timetable, start: datetime, end: datetime, windows: Sequence[Window], room: int | None) -> Decision:
    """Account for the slots in (start, end]. With `room`, run up to that many in order; without, only the latest."""
    decision = Decision(max(start, end))
    stretches = [(span, skip) for since, until, skip in _cut(start, end, windows) if (span := table.span(since, until))]
    latest = next((span for span, skip in reversed(stretches) if not skip), None)
    for span, skip in stretches:
        if skip or (room is None and span is not latest):
            decision.gaps.append((span, skip or Skip.MISSED))
        elif room is None:
            if span.count > 1:
                decision.gaps.append(
                    (Span(span.first, table.before(span.last) or span.first, span.count - 1), Skip.MISSED)
                )
            decision.runs.append(span.last)
        else:
            taken = list(islice(table.between(span.first - INSTANT, span.last), room - len(decision.runs)))
            decision.runs += taken
            if len(taken) < span.count:
                decision.position = taken[-1] if taken else span.first - INSTANT
                break
    return decision


def _cut(start: datetime, end: datetime, windows: Sequence[Window]) -> Iterator[tuple[datetime, datetime, Skip | None]]:
    """(start, end] in pieces, each with the first window that covers it."""
    if start < end:
        edges = {start, end, *(edge for w in windows for edge in (w.since, w.until) if start < edge < end)}
        for since, until in pairwise(sorted(edges)):
            yield since, until, next((w.skip for w in windows if w.since <= since and until <= w.until), None)


def start_of(cursor: Cursor) -> datetime:
    """Its slots that are not yet accounted for all come after this."""
    return max(cursor.position, cursor.starts_at - INSTANT) if cursor.starts_at else cursor.position


def look_ahead(cursor: Cursor) -> None:
    """Set when the cursor is next due, and when the owner must look at it, which may be to retire it."""
    table = cursor.timetable if cursor.enabled and not cursor.problem else None
    slot = table.after(start_of(cursor)) if table else None
    cursor.next_due = None if slot and cursor.ends_at and slot >= cursor.ends_at else slot
    cursor.wake_at = (cursor.next_due or cursor.ends_at) if table else None
