"""A sweep's place and counts: followed in memory as portions settle in any order, and stored now and then.

Storing is never what makes a row count as done. Its step does that, so a crash between two stores repeats nothing.
"""

import json
import time
from typing import NamedTuple, TypedDict

from teei.jobs import fence
from teei.jobs.ledger.hold import Hold
from teei.jobs.models.sweeps import Step, Sweep
from teei.jobs.sweeps.routes import Portion

STORE_EVERY = 1.0

OPEN = """, opened AS (
    INSERT INTO teei_jobs_sweep (
        run_id, name, model, "limit", done, already_done, failed, left_over, finished, fence, route
    )
    SELECT %(run)s, %(name)s, %(model)s, %(limit)s, 0, %(already_done)s, 0, %(left_over)s, %(finished)s, 0,
        %(route)s::jsonb
    FROM held RETURNING id
) SELECT id FROM opened"""

# Steps beyond the position, and those of earlier attempts, are counted now but kept: a resumed sweep skips their rows.
PASSED = "(%(finished)s OR fence = %(fence)s AND number < %(number)s)"
STORE = f""", passed AS (
    DELETE FROM teei_jobs_step USING held WHERE sweep_id = %(sweep)s AND {PASSED}
    RETURNING done, already_done, fence, counted
), kept AS (
    UPDATE teei_jobs_step SET counted = true FROM held WHERE sweep_id = %(sweep)s AND NOT counted AND NOT {PASSED}
    RETURNING done, already_done, fence
), new AS (
    SELECT coalesce(sum(done), 0) AS done, coalesce(sum(already_done), 0) AS already_done,
        max(fence) FILTER (WHERE done > 0) AS fence
    FROM (SELECT done, already_done, fence FROM passed WHERE NOT counted UNION ALL TABLE kept) AS steps
), stored AS (
    UPDATE teei_jobs_sweep s SET
        done = s.done + new.done, already_done = s.already_done + new.already_done + %(already_done)s,
        failed = (SELECT count(*) FROM teei_jobs_badrow WHERE sweep_id = %(sweep)s),
        left_over = coalesce(%(left_over)s, s.left_over), position = %(position)s,
        finished = s.finished OR %(finished)s, route = CASE WHEN NOT %(finished)s THEN s.route END,
        fence = greatest(s.fence, new.fence, CASE WHEN %(already_done)s > 0 THEN %(fence)s END)
    FROM new, held WHERE s.id = %(sweep)s
    RETURNING s.done, s.already_done, s.failed, s.left_over
) TABLE stored"""


class Counts(TypedDict):
    done: int
    already_done: int
    failed: int
    left_over: int


class Place(NamedTuple):
    """Just before the portion with this number."""

    number: int
    position: str | None
    #: Rows so far that were passed over for their key, and so have no step to count them.
    already_done: int


def open_sweep(hold: Hold, sweep: Sweep) -> Sweep:
    fields = {
        name: getattr(sweep, name) for name in ("name", "model", "limit", "already_done", "left_over", "finished")
    }
    sweep.pk = fence.statement(hold, OPEN, **fields, route=sweep.route and json.dumps(sweep.route))["id"]
    return sweep


def stepped_rows(sweep: Sweep) -> set[str]:
    return {id for rows in Step.objects.filter(sweep=sweep).values_list("rows", flat=True) for id in json.loads(rows)}


class Progress:
    """Its caller lets one thread at a time use it."""

    def __init__(self, hold: Hold, sweep: Sweep) -> None:
        self._hold, self._sweep_id = hold, sweep.pk
        self._next = self._stored = Place(0, sweep.position, 0)
        self._unsettled: dict[int, Place] = {}
        self._store_at = time.monotonic() + STORE_EVERY
        self.counts = Counts(
            done=sweep.done, already_done=sweep.already_done, failed=sweep.failed, left_over=sweep.left_over
        )

    @property
    def place(self) -> Place:
        """Everything before it has settled."""
        return next(iter(self._unsettled.values()), self._next)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._store_at

    def start(self, portion: Portion) -> None:
        before = self._next
        portion.number = before.number
        self._unsettled[portion.number] = before
        self._next = Place(before.number + 1, portion.position, before.already_done + portion.already_done)

    def settle(self, portion: Portion) -> None:
        del self._unsettled[portion.number]

    def store(self, *, left_over: int | None = None, finished: bool = False) -> None:
        place = self.place
        self.counts = fence.statement(  # type: ignore[assignment]
            self._hold,
            STORE,
            sweep=self._sweep_id,
            number=place.number,
            position=place.position,
            already_done=place.already_done - self._stored.already_done,
            left_over=left_over,
            finished=finished,
        )
        self._stored, self._store_at = place, time.monotonic() + STORE_EVERY
