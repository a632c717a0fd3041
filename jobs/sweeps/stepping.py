"""One portion's transaction: its keys, its effects, and the step that says it is done."""

import json
import logging
import traceback
from functools import cache
from itertools import count
from typing import Any

from django.db import transaction

from teei.jobs import conf, fence
from teei.jobs.ledger.hold import Hold
from teei.jobs.sweeps.routes import Portion
from teei.jobs.sweeps.rows import Page
from teei.jobs.sweeps.terms import Terms
from teei.jobs.text import storable, summary

logger = logging.getLogger("jobs")

#: A fault that hits every row of a large table would otherwise fill the disk and the log.
MOST_TRACEBACKS = 20

STEP = """, step AS (
    INSERT INTO teei_jobs_step (sweep_id, fence, number, rows, done, already_done)
    SELECT %(sweep)s, %(fence)s, %(number)s, %(rows)s, {done}, {already_done} FROM {source}
)"""

MEND = """, mended AS (
    DELETE FROM teei_jobs_badrow USING held WHERE sweep_id = %(sweep)s AND "row" = ANY(%(ids)s::text[])
)"""

BLAME = f""", blamed AS (
    INSERT INTO teei_jobs_badrow (sweep_id, "row", attempt, reason, traceback)
    SELECT %(sweep)s, id, %(attempt)s, %(reason)s, CASE WHEN place = 1 THEN %(traceback)s ELSE '' END
    FROM held, unnest(%(ids)s::text[]) WITH ORDINALITY AS ids (id, place)
    ON CONFLICT (sweep_id, "row") DO UPDATE
    SET attempt = excluded.attempt, reason = excluded.reason, traceback = excluded.traceback
){STEP.format(done=0, already_done=0, source="held")} SELECT 1 FROM held"""


@cache
def _ending(keyed: bool, again: bool) -> str:
    """The step is written first, in the statement that checks the fence, and so costs no round trip of its own."""
    mend = MEND if again else ""
    if not keyed:
        step = STEP.format(done="%(size)s", already_done=0, source="present")
        return f"{mend}{step} SELECT EXISTS (SELECT FROM present) AS fresh FROM held"
    step = STEP.format(done="n", already_done="%(size)s - n", source="present, (SELECT count(*) AS n FROM fresh) f")
    return f"{mend}{fence.TAKE_KEYS.format(source='present')}{step} SELECT {fence.FRESH} FROM held"


class AfterCommit(Exception):
    """An `on_commit` callback raised its cause. The portion is done all the same, and must not be tried again."""


class Stepper:
    def __init__(self, terms: Terms, hold: Hold, sweep_id: int) -> None:
        self._terms, self._hold, self._sweep_id = terms, hold, sweep_id
        self._failures = count()

    def take(self, portion: Portion) -> None:
        committed: list[bool] = []
        try:
            if self._terms.rows.locks:
                with fence.transaction(self._hold):
                    self._step(portion, self._terms.rows.fetch(portion.ids, lock=True), committed)
            else:
                self._step(portion, portion.rows, committed)
        except Exception as error:
            if committed:
                raise AfterCommit from error
            raise

    def blame(self, portion: Portion, error: Exception) -> None:
        """Record the portion's rows as bad. Their transaction has been rolled back."""
        detailed = next(self._failures) < MOST_TRACEBACKS
        fence.statement(
            self._hold,
            BLAME,
            **self._identity(portion),
            attempt=self._hold.attempt,
            reason=summary(error),
            traceback=storable("".join(traceback.format_exception(error)), 20_000) if detailed else "",
        )
        if detailed and self._terms.on_error == "continue":
            where = (self._terms.rows.meta.label, portion.ids[0], self._hold.run_id, self._hold.job)
            logger.error("%s %r failed in run %s of %s.", *where, exc_info=error)

    def _step(self, portion: Portion, rows: Page, committed: list[bool]) -> None:
        terms, items = self._terms, list(rows.values())
        # Of two rows with one key, the first has the effect.
        by_digest: Page = {}
        for item in items if terms.key else ():
            by_digest.setdefault(terms.digest(item), item)
        # A batch was read just now. A single row was read ahead, and may have left the queryset since.
        read_ahead = bool(items) and not (terms.batch or terms.rows.locks)
        present = f", present AS (SELECT FROM held WHERE {terms.rows.holds if read_ahead else 'true'})"
        with fence.entered(
            self._hold,
            present + _ending(bool(terms.key), portion.again),
            **self._identity(portion),
            **(terms.rows.identify(items[0]) if read_ahead else {}),
            size=len(items),
            digests=fence.array(by_digest),
        ) as entered:
            if not self._hold.borrowed:
                transaction.on_commit(lambda: committed.append(True), conf.database())
            if terms.key:
                fresh = set((entered["fresh"] or "").split())
                items = [item for digest, item in by_digest.items() if digest in fresh]
            if items and entered["fresh"]:
                terms.fn(items if terms.batch else items[0])

    def _identity(self, portion: Portion) -> dict[str, Any]:
        return {"sweep": self._sweep_id, "number": portion.number, "ids": portion.ids, "rows": json.dumps(portion.ids)}
