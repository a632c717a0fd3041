"""One portion's transaction: its keys, its effects, and the step that says it is done."""

import json
import logging
import traceback
from itertools import count
from typing import Any

from django.db import transaction

from teei.jobs import conf
from teei.jobs.db import tenants
from teei.jobs.effects import fence, functions
from teei.jobs.effects.sweeps.options import SweepOptions
from teei.jobs.effects.sweeps.routes import Portion
from teei.jobs.effects.sweeps.rows import Page
from teei.jobs.ledger.claim import Claim
from teei.jobs.text import storable, summary

logger = logging.getLogger("jobs")

#: A fault that hits every row of a large table would otherwise fill the disk and the log.
MOST_TRACEBACKS = 20

# The step is written first, in the statement that checks the fence, and so costs no round trip of its own.
# `present` is the only part that varies: whether the row is still in the sweep's own queryset.
STEP = """
SELECT teei_jobs_step_v1(
    %(run)s, %(fence)s::int, %(job)s, %(sweep)s, %(number)s, %(rows)s, %(size)s::int, %(digests)s::uuid[], %(again)s,
    {present}
) AS fresh
WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s, %(is_new)s)
"""

RECORD_FAILURE = """
WITH held AS MATERIALIZED (
    SELECT WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s)
), recorded AS (
    INSERT INTO teei_jobs_badrow (sweep_id, "row", attempt, reason, traceback)
    SELECT %(sweep)s, id, %(attempt)s, %(reason)s, CASE WHEN place = 1 THEN %(traceback)s ELSE '' END
    FROM held, json_array_elements_text(%(rows)s::json) WITH ORDINALITY AS ids (id, place)
    ON CONFLICT (sweep_id, "row") DO UPDATE
    SET attempt = excluded.attempt, reason = excluded.reason, traceback = excluded.traceback
)
INSERT INTO teei_jobs_step (sweep_id, fence, number, rows, done, already_done)
SELECT %(sweep)s, %(fence)s, %(number)s, %(rows)s, 0, 0 FROM held RETURNING 1
"""


class AfterCommit(Exception):
    """An `on_commit` callback raised its cause. The portion is done all the same, and must not be tried again."""


class Stepper:
    def __init__(self, options: SweepOptions, claim: Claim, sweep_id: int) -> None:
        self._options, self._claim, self._sweep_id = options, claim, sweep_id
        self._failures = count()

    def take(self, portion: Portion) -> None:
        committed: list[bool] = []
        try:
            if self._options.rows.locks:
                with fence.transaction(self._claim, is_new=True):
                    self._step(portion, self._options.rows.fetch(portion.ids, lock=True), committed)
            else:
                self._step(portion, portion.rows, committed)
        except Exception as error:
            if committed:
                raise AfterCommit from error
            raise

    def record_failure(self, portion: Portion, error: Exception) -> None:
        """Record the portion's rows as bad. Their transaction has been rolled back."""
        detailed = next(self._failures) < MOST_TRACEBACKS
        fence.statement(
            self._claim,
            RECORD_FAILURE,
            **self._identity(portion),
            attempt=self._claim.attempt,
            reason=summary(error),
            traceback=storable("".join(traceback.format_exception(error)), 20_000) if detailed else "",
        )
        if detailed and self._options.on_error == "continue":
            where = (self._options.rows.meta.label, portion.ids[0], self._claim.run_id, self._claim.job)
            logger.error("%s %r failed in run %s of %s.", *where, exc_info=error)

    def _step(self, portion: Portion, rows: Page, committed: list[bool]) -> None:
        options, items = self._options, list(rows.values())
        # Of two rows with one key, the first has the effect.
        by_digest: Page = {}
        tenant = tenants.scope() if options.key else None
        for item in items if options.key else ():
            by_digest.setdefault(options.digest(item, tenant), item)
        # A batch was read just now. A single row was read ahead, and may have left the queryset since.
        read_ahead = bool(items) and not (options.batch or options.rows.locks)
        with fence.entered(
            self._claim,
            STEP.format(present=options.rows.holds if read_ahead else "true"),
            **self._identity(portion),
            **(options.rows.identify(items[0]) if read_ahead else {}),
            is_new=True,
            size=len(items),
            again=portion.again,
            digests=by_digest if options.key else None,
        ) as entered:
            if not self._claim.borrowed:
                transaction.on_commit(lambda: committed.append(True), conf.database())
            if options.key:
                fresh = set((entered["fresh"] or "").split())
                items = [item for digest, item in by_digest.items() if digest in fresh]
            if items and entered["fresh"] is not None:
                functions.call(options.fn, items if options.batch else items[0])

    def _identity(self, portion: Portion) -> dict[str, Any]:
        return {"sweep": self._sweep_id, "number": portion.number, "rows": json.dumps(portion.ids)}
