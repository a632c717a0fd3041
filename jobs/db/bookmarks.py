"""For those who look at the head of an index several times a second.

While any snapshot is held, as by pg_dump, PostgreSQL keeps the entries of every run that has ended since, and a scan
from the start wades through them all. So a look starts where the last found its first live entry. Whatever lies
before that now must have been written by a transaction that the last look could not see, and the column `writer`
finds those rows. The answer is therefore the same as from the start, however late or backdated a write is.
"""

import json
import time
from datetime import UTC, datetime
from typing import Any

from teei.jobs import db

#: A backstop, for a history that was rewritten under a server that never restarted.
START_AFRESH_EVERY = 60.0

FIRST, LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)

LOOK = """
SELECT statement_timestamp() AS now, jsonb_object_agg(key, teei_jobs_earliest_v1(key, value))::text AS bookmarks
FROM jsonb_each(%(bookmarks)s::jsonb)
"""


class Bookmarks:
    """One thread's places in some of the kinds that functions/earliest_v1.sql lists."""

    #: The database's time at the last look.
    now: datetime

    def __init__(self, *kinds: str) -> None:
        self._bookmarks: dict[str, Any] = dict.fromkeys(kinds)
        self._afresh_at = 0.0

    def look(self) -> None:
        if time.monotonic() >= self._afresh_at:
            self._bookmarks, self._afresh_at = dict.fromkeys(self._bookmarks), time.monotonic() + START_AFRESH_EVERY
        (row,) = db.call(LOOK, bookmarks=json.dumps(self._bookmarks))
        self.now, self._bookmarks = row["now"], json.loads(row["bookmarks"])

    def starts(self, kind: str) -> dict[str, str]:
        """The earliest time under each name, as the database wrote it, and so fit for a statement whatever its year."""
        return self._bookmarks[kind]["earliest"] if self._bookmarks[kind] else {}

    def earliest(self, kind: str) -> dict[str, datetime]:
        return {name: _read(text) for name, text in self.starts(kind).items()}

    def has_any_by(self, moment: datetime, kind: str) -> bool:
        return any(earliest <= moment for earliest in self.earliest(kind).values())


def _read(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:  # PostgreSQL has times that Python has not.
        return FIRST if text == "-infinity" or text.endswith("BC") else LAST
