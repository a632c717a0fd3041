"""When application code changed a timing, so that the change counts from then, however late the owner reads it.

The row cannot say: any save moves its `date_changed`, and `QuerySet.update()` does not. So it is a line of the log.
"""

from collections.abc import Iterable
from datetime import datetime

from django.db.models import F, QuerySet

from teei.jobs.ledger.journal import log
from teei.jobs.models import Action, Cursor
from teei.jobs.timetable import Timetable

VERB, WHO = "retime", "application code"


def note(cursor: Cursor, table: Timetable) -> None:
    """Only the latest is kept, since the log is never pruned and code may retime a task all day."""
    forget(cursor)
    log(VERB, cursor.name, WHO, table.words(), cursor_id=cursor.pk)


def forget(cursor: Cursor) -> None:
    _of([cursor]).delete()


def unread(cursors: Iterable[Cursor]) -> dict[int | None, Action]:
    """By the cursor's id."""
    known = [cursor for cursor in cursors if cursor.timing]
    return {noted.cursor_id: noted for noted in _of(known).filter(at__gt=F("cursor__since"))}


def moment(cursor: Cursor, noted: Action | None, now: datetime) -> datetime:
    """From when the timing that the cursor has just read applies. Slots that are accounted for stay so."""
    if noted and cursor.enabled and cursor.timetable and noted.why == cursor.timetable.words():
        return min(max(noted.at, cursor.position), now)
    return now


def _of(cursors: Iterable[Cursor]) -> QuerySet[Action]:
    return Action.objects.filter(verb=VERB, cursor__in=[cursor.pk for cursor in cursors])
