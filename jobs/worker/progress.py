"""What an attempt says of itself. That only changes memory: the heartbeat stores it, on a connection of its own."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from teei.jobs import db
from teei.jobs.effects import witness
from teei.jobs.ledger.claim import Claim
from teei.jobs.text import storable
from teei.jobs.worker.heartbeat import RENEWALS_PER_LEASE, heartbeat

STORE_EVERY = 0.5

# Until a later turn reports, the figures of an earlier one stand.
STORE = """
INSERT INTO teei_jobs_runprogress AS was (run_id, at, done, total, text, step, step_since)
SELECT run_id, statement_timestamp(), %(done)s, %(total)s, %(text)s, %(step)s,
    statement_timestamp() - %(in_step_for)s::float8 * interval '1 s'
FROM teei_jobs_ticket WHERE run_id = %(run)s AND fence = %(fence)s
ON CONFLICT (run_id) DO UPDATE SET
    at = excluded.at, step = excluded.step, step_since = excluded.step_since, done = coalesce(excluded.done, was.done),
    total = CASE WHEN excluded.done IS NULL THEN was.total ELSE excluded.total END,
    text = CASE WHEN excluded.done IS NULL THEN was.text ELSE excluded.text END
WHERE was.at <= excluded.at
"""


class Reports:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._figures: tuple[float | None, float | None, str] = (None, None, "")
        self._step: tuple[str, float] | None = None
        self._stored: Any = (self._figures, self._step)
        self._stored_at = -math.inf
        self._pulse, self._is_beating = ExitStack(), False

    def report(self, done: float, total: float | None, text: str, *, may_query: bool = True) -> None:
        self._figures = _amount("done", done), None if total is None else _amount("total", total), str(text)
        if may_query or not self._claim.borrowed:
            self._see_to_it()

    @contextmanager
    def in_step(self, name: str) -> Iterator[None]:
        """A step that raises stays named."""
        self._step = name, time.monotonic()
        if not self._claim.borrowed:
            self._see_to_it()
        yield
        self._step = None

    def close(self) -> None:
        self._pulse.close()

    @property
    def is_stored(self) -> bool:
        return (self._figures, self._step) == self._stored

    def store(self) -> bool:
        if (state := (self._figures, self._step)) != self._stored:
            (done, total, text), (step, since) = state[0], state[1] or ("", None)
            with witness.present.writing():
                db.rows(
                    STORE,
                    run=self._claim.run_id,
                    fence=self._claim.fence,
                    done=done,
                    total=total,
                    text=storable(text, 200),
                    step=step,
                    in_step_for=since and time.monotonic() - since,
                )
            self._stored, self._stored_at = state, time.monotonic()
        return True

    def _see_to_it(self) -> None:
        if self._claim.borrowed:  # No other connection can see the run.
            if time.monotonic() - self._stored_at >= STORE_EVERY:
                self.store()
        elif not self._is_beating:
            self._is_beating = True
            self._pulse.enter_context(heartbeat.keeping(self.store, STORE_EVERY * RENEWALS_PER_LEASE))


def _amount(name: str, value: Any) -> float:
    try:
        if not isinstance(value, str) and 0 <= (amount := float(value)) < math.inf:
            return amount
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"run.progress takes a number that is not negative as {name}, and this is {value!r}.")
