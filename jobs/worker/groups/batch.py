"""`@job(batch=n)`: one call, in one fenced transaction that also ends the runs whose items it was given."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from kombu.utils.json import loads

from teei.jobs import conf, db
from teei.jobs.db import read_committed
from teei.jobs.effects import blame, fence, functions, witness
from teei.jobs.errors import Fenced, GiveUp, Stopped
from teei.jobs.ledger import groups, stop
from teei.jobs.ledger.claim import Claim
from teei.jobs.ledger.finish import AttemptResult, end_attempt
from teei.jobs.models import AttemptOutcome
from teei.jobs.worker import process, storing
from teei.jobs.worker.attempt import Attempt
from teei.jobs.worker.groups import group
from teei.jobs.worker.groups.group import Group
from teei.jobs.worker.heartbeat import heartbeat

logger = logging.getLogger("jobs")

#: Takes the attempt of the first run, and the items.
Function = Callable[[Attempt, list[Any]], Any]

# From here to the commit the tickets are locked, and no renewal or reaper can reach them.
GIVE_WAY = """
SELECT set_config('idle_in_transaction_session_timeout', %(lease)s, true)
WHERE %(has_seat)s OR teei_jobs_fence_v1(%(run)s, %(fence)s::int, false)
"""

HALVED = (AttemptOutcome.FAILED, AttemptOutcome.UNDISPATCHED)
HALVING = "A batch of %d runs of %s was rolled back, and is tried again in halves: %s"
CUT_SHORT = (AttemptOutcome.LOST, AttemptOutcome.TIMED_OUT, AttemptOutcome.INTERRUPTED)

#: By job, in this process's last call.
_seconds_an_item: dict[str, float] = {}


def call(attempt: Attempt, function: Function, calls: Sequence[Any], claims: Sequence[Claim], last: Claim) -> Any:
    """Returns the first run's result. `claims` begin with the attempt's own, and `last` has their lane's seat."""
    is_outermost = not db.connection().in_atomic_block

    def whole() -> Any:
        with blame.ours(), db.atomic():
            if is_outermost:  # The heartbeat writes to the tickets, which this is to delete.
                db.script(read_committed.PREFIX)
            if not attempt.claim.borrowed:  # Ahead of the job's own callbacks.
                transaction.on_commit(attempt.mark_stored_early, conf.database())
            with fence.transaction(attempt.claim, is_new=True):
                given = functions.require_done(function, function(attempt, _items(attempt, calls)))
                fence.require_intact()
            values = _values(given, len(claims))
            with witness.present.writing():
                _end(attempt, claims, values, last)
        attempt.is_stored |= attempt.claim.borrowed
        return values[0] if values else None

    value = attempt.call(whole)
    if not attempt.is_stored and attempt.result and attempt.result.how in storing.DONE:
        attempt.result = None  # A base class has yet to commit it, so Celery's account is to decide.
    return value


def _items(attempt: Attempt, calls: Sequence[Any]) -> list[Any]:
    if any(len(args) != 1 or kwargs for args, kwargs in calls):
        raise GiveUp(f"{attempt.claim.job} has batch=, so each run takes one positional argument, and no other.")
    return [args[0] for args, _ in calls]


def _values(given: Any, count: int) -> Sequence[Any] | None:
    if given is None or (isinstance(given, list | tuple) and len(given) == count):
        return given
    found = f"{len(given)} results" if isinstance(given, list | tuple) else f"one {type(given).__name__}"
    raise GiveUp(f"A batch returns None, or a list with one result for each item. For {count}, this gave {found}.")


def _end(attempt: Attempt, claims: Sequence[Claim], values: Sequence[Any] | None, last: Claim) -> None:
    attempt.reports.store()
    if not attempt.claim.grouped:
        if not end_attempt(last, attempt.success(values and values[0]), attempt.policy):
            raise Fenced
        if stop.is_stopped(last.run_id):  # It would end as cancelled, and a retry would repeat the call.
            raise Stopped
        return
    results = [attempt.success(value) for value in values] if values else [attempt.success()] * len(claims)
    terms = {"lease": f"{attempt.policy.lease:.0f}s", "has_seat": last is claims[-1] or not attempt.policy.lane}
    if not db.rows(GIVE_WAY, run=last.run_id, fence=last.fence, **terms):
        raise Fenced
    if groups.finish_many(list(zip(claims, results, strict=True))):
        raise Fenced


class Batches(Group):
    def __init__(self, leader: Attempt, sent: tuple[str, float], function: Function) -> None:
        super().__init__(leader, sent)
        self._function = function
        self._held: dict[UUID, Claim] = {}
        self._part: Sequence[Claim] = ()
        self._claimed_at = time.monotonic() - leader.elapsed

    def run(self) -> Any:
        """A leader that finds no company is an ordinary attempt, whose error Celery sees."""
        leader = self.leader
        try:
            with self.at_the_ledger():
                if more := self.claim(self._first_size() - 1, with_leader=True):
                    self._hold([leader.join_a_group(), *more])
            if not more:
                return self._call([leader.claim], leader.claim, leader)
            with heartbeat.keeping(self._renew, self.policy.lease):
                while self._held and self._try(list(self._held.values())):
                    with self.at_the_ledger():
                        self._claimed_at = time.monotonic()
                        self._hold(self.claim(self.policy.batch) if self.time_left else [])
        finally:
            if self._held:
                with self.at_the_ledger():
                    storing.insist(self.latest, self._let_go)
        return None

    def _first_size(self) -> int:
        """Behind a trickle the queue may be full of messages, and each must not now turn into a whole batch."""
        if self.share >= group.SLICE:
            return self.policy.batch
        return min(self.policy.batch, int(self.share / _seconds_an_item.get(self.policy.name, math.inf)))

    def _hold(self, claims: Sequence[Claim]) -> None:
        self._held = {claim.run_id: claim for claim in claims}

    def _try(self, part: Sequence[Claim]) -> bool:
        """Whether all of them have been dealt with. After an error they are halved, until the bad ones stand alone."""
        attempt = Attempt(part[0], self.policy, self.leader.claimant, began=self._claimed_at)
        if self._part and (attempt.remaining <= 0 or process.is_stopping()):
            return False
        self._part, last = part, next(reversed(self._held.values()))
        self.perform(attempt, partial(self._call, part, last))
        if not attempt.is_stored:
            if not (attempt.result and attempt.result.how in HALVED):
                return False
            if len(part) > 1:
                logger.warning(HALVING, len(part), self.policy.name, attempt.result.reason)
                return self._try(part[: len(part) // 2]) and self._try(part[len(part) // 2 :])
            with self.at_the_ledger():
                storing.finish(attempt)
        for claim in part:
            del self._held[claim.run_id]
        return True

    def _call(self, part: Sequence[Claim], last: Claim, attempt: Attempt) -> Any:
        calls = loads(f"[{','.join([claim.arguments for claim in part])}]")
        began = time.perf_counter()
        try:
            return call(attempt, self._function, calls, part, last)
        finally:
            _seconds_an_item[self.policy.name] = (time.perf_counter() - began) / len(part)

    def is_news(self, failed: Attempt) -> bool:
        """Only the errors of runs that stand alone, which repeat those of the larger parts."""
        return len(self._part) == 1 or failed.is_stored

    def _let_go(self, is_again: bool) -> None:
        """A run that was cancelled or stopped has cost the others only this call. Anything else may come again."""
        attempt = self.latest
        result: AttemptResult = attempt.result or attempt.cut_short()
        if result.how in CUT_SHORT and not (attempt.was_fenced and result.how == AttemptOutcome.LOST):
            for claim in self._part:
                end_attempt(claim, result, self.policy)
        groups.hand_back(self._held.values(), alone=attempt.remaining <= 0)

    def _renew(self) -> bool:
        groups.renew_many(list(self._held.values()))
        if not self.latest.is_stored:
            self.latest.renew()
        return True
