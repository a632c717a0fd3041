"""What `drain` and `batch` share: the message's own attempt leads, and others of its kin follow inside its task.

So they run in the context that the project's base class and signals made for the leader, which their kin has in common.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from teei.jobs import db
from teei.jobs.ledger import groups
from teei.jobs.ledger.claim import Claim
from teei.jobs.worker import process
from teei.jobs.worker.attempt import Attempt
from teei.jobs.worker.attempting import surround

logger = logging.getLogger("jobs")

#: Seconds for which one message goes on to further runs.
SLICE = 0.2
#: Seconds in which a job's queued messages must all have had their slices, so that other jobs get their turn.
ROUND = 2.0


class Group:
    def __init__(self, leader: Attempt, sent: tuple[str, float]) -> None:
        """`sent` is the queue of its message, and when that was sent."""
        self.leader, self.policy, self._sent = leader, leader.policy, sent
        claimant = leader.claimant
        self._line = groups.Line(leader.claim, self.policy, worker=claimant.name, task_id=claimant.task_id)
        #: The attempt whose code is running, or else ran last.
        self.latest = leader

    @contextmanager
    def at_the_ledger(self) -> Iterator[None]:
        with process.undisturbed(), self.leader.claimant.session.for_the_ledger():
            yield

    def claim(self, most: int, *, with_leader: bool = False, slack: float = 0) -> list[Claim]:
        """At the ledger. If the answer is lost, their leases run out, and they are charged no attempt."""
        if most < 1:
            return []
        try:
            self.leader.claimant.session.clean(with_next_call=True)
            return self._line.claim(most, with_leader=with_leader, slack=slack)
        except db.OUTAGE:
            db.disconnect()
            return []

    @property
    def time_left(self) -> float:
        """At the ledger."""
        if process.is_stopping() or self.policy.lane or self.leader.elapsed >= SLICE:
            return 0
        return max(0, min(SLICE, self.share, (self.policy.time_limit or math.inf) / 10) - self.leader.elapsed)

    @cached_property
    def share(self) -> float:
        """This message's seconds of the round. Admission may have filled the queue while each was one quick run."""
        try:
            self.leader.claimant.session.clean(with_next_call=True)
            queued = groups.messages_for_each_process(self.policy.name, *self._sent)
        except db.OUTAGE:
            db.disconnect()
            return 0
        return ROUND / max(queued, 1)

    def perform(self, attempt: Attempt, work: Callable[[Attempt], object]) -> None:
        """Celery does not hear of its error, so it is logged here, inside its own Sentry scope."""
        self.latest = attempt

        def call() -> None:
            try:
                work(attempt)
            except Exception as error:
                attempt.note_error(error)
                if self.is_news(attempt):
                    logger.exception("Run %s of %s raised.", attempt.claim.run_id, attempt.claim.job)

        with ExitStack() as surroundings:
            surround(attempt, surroundings)
            attempt.interruption.allow_in(call, has_the_process=attempt.claimant.may_kill)

    def is_news(self, failed: Attempt) -> bool:
        return True
