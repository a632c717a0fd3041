"""`@job(drain=n)`: runs are reserved together and their successes stored together. Each has its own attempt."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from teei.jobs import signals
from teei.jobs.ledger import groups
from teei.jobs.ledger.claim import Claim
from teei.jobs.ledger.finish import AttemptResult
from teei.jobs.models import RunOutcome
from teei.jobs.worker import process, storing
from teei.jobs.worker.attempt import Attempt
from teei.jobs.worker.attempting import hand_on
from teei.jobs.worker.groups.group import Group
from teei.jobs.worker.heartbeat import RENEWALS_PER_LEASE, heartbeat
from teei.jobs.worker.storing import DONE

#: Seconds for which a run may be reserved and not started. Behind a slow run, the heartbeat sees to that.
PATIENCE = 0.25


class Drain(Group):
    def __init__(self, leader: Attempt, sent: tuple[str, float], work: Callable[[Attempt], object]) -> None:
        super().__init__(leader, sent)
        self._work = work
        # The heartbeat's thread shares these. What it stores, this one stores again, so neither waits for the other.
        self._reserved: deque[Claim] = deque()
        self._spare: list[Claim] = []
        self._done: list[tuple[Claim, AttemptResult]] = []
        self._relieved: object = None

    def go_on(self) -> None:
        """The leader's function has returned. Its end is stored first, so that no follower can undo that."""
        leader = self.leader
        if not (leader.result and leader.result.how in DONE):
            return
        each = leader.elapsed
        with self.at_the_ledger():
            storing.finish(leader)
        if not leader.is_stored:
            return
        leader.mark_stored_early()
        with heartbeat.keeping(self._renew, self.policy.lease):
            while each := self._go_through_some(each):
                pass

    def _go_through_some(self, each: float) -> float:
        """As many as the slice has time for, at `each` seconds a run. Returns what they took, or 0 to end the drain."""
        count, is_stored = 0, False
        try:
            with self.at_the_ledger():
                most = min(self.policy.drain, int(self.time_left / each))
                began = time.monotonic()
                self._reserved.extend(self.claim(most, slack=PATIENCE))
            if not self._reserved:
                return 0
            with heartbeat.keeping(self._relieve, PATIENCE * RENEWALS_PER_LEASE):
                while time.monotonic() - began < PATIENCE and not process.is_stopping() and self._run_next():
                    count += 1
        finally:
            self._spare_the_rest()
            if self._done or self._spare:
                with self.at_the_ledger():
                    is_stored = storing.insist(self.latest, self._settle, begins_with_a_call=bool(self._done))
            else:
                is_stored = True
        return (time.monotonic() - began) / most if is_stored and count == most else 0

    def _run_next(self) -> bool:
        try:
            attempt = Attempt(self._reserved.popleft(), self.policy, self.leader.claimant)
        except IndexError:
            return False
        try:
            self.perform(attempt, self._work)
        finally:
            if (result := attempt.result) and result.how in DONE and attempt.reports.is_stored:
                self._done.append((attempt.claim, result))
            else:
                with self.at_the_ledger():
                    storing.finish(attempt)
                    hand_on(attempt)
        return True

    def _spare_the_rest(self) -> None:
        with suppress(IndexError):
            while True:
                self._spare.append(self._reserved.popleft())

    def _settle(self, is_again: bool) -> None:
        refused = groups.finish_many(self._done)
        groups.hand_back(self._spare, untouched=True)
        for claim, result in self._done:
            if claim.run_id in refused:
                storing.store(claim, result, self.policy, maybe_stored=is_again)
        done, self._done = self._done, []
        for claim, result in done:
            if claim.run_id not in refused:
                signals.attempt_ended.send_robust(None, claim=claim, outcome=RunOutcome(result.how))

    # In the heartbeat's thread

    def _relieve(self) -> bool:
        """Some run is slow. Those before it are stored, and those behind it go to other workers."""
        self._spare_the_rest()
        done, spare = state = list(self._done), list(self._spare)
        if state != self._relieved:
            groups.finish_many(done)
            groups.hand_back(spare, untouched=True)
            self._relieved = state
        return True

    def _renew(self) -> bool:
        groups.renew_many([claim for claim, _ in list(self._done)])
        self.latest.renew()
        return True
