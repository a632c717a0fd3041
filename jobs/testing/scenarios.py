"""The things that happen to a job in production, made to happen on purpose."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import product
from queue import SimpleQueue
from typing import Any
from uuid import UUID

from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import Error

from teei.jobs import operations
from teei.jobs.effects.sweeps import threads
from teei.jobs.errors import ChildFailed
from teei.jobs.models import Run, RunOutcome, Ticket
from teei.jobs.testing.running import Subject
from teei.jobs.testing.stage import Crash, Stage
from teei.jobs.text import summary
from teei.jobs.worker.attempt import Attempt

#: How long a run waits at a commit for a rival that neither arrives, ends, nor waits for a database lock.
PATIENCE = 2.0


class Scenario(Stage):
    title = "one run"
    #: What usually lies behind too many effects, and too few.
    if_doubled = if_lost = "Check `expected`, `count` and the rows that the test starts with."
    #: Too few effects are what the job asked for.
    may_lose = False

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.subject = subject

    def play(self) -> None:
        self.subject.attempt(self.enter("the run"))

    def enter(self, actor: str) -> UUID:
        run_id = self.subject.open()
        self.cast[run_id] = actor
        return run_id

    def retry(self, run_id: UUID) -> None:
        self.tell(self.cast[run_id], "is retried")
        operations.retry(run_id, who="assert_once")
        self.subject.attempt(run_id)


class Again(Scenario):
    title = "one run, then another"
    if_doubled = (
        "Nothing stops a second run from repeating the first. Give run.once, run.sweep or enqueue a key that names "
        "the business fact (a booking, a recipient, run.slot), and never the delivery (run.id, run.attempt, the "
        "clock). A step, a child or a sweep with no key is once in each run: if that is enough, "
        "pass again=False."
    )
    if_lost = "The second run undid what the first had done."

    def play(self) -> None:
        self.subject.attempt(self.enter("run A"))
        self.subject.attempt(self.enter("run B"))


class Together(Scenario):
    """Two runs in step: neither commits until the other is about to, so each has looked before either has written."""

    title = "two runs at once, then a third"
    if_doubled = (
        "Both runs looked before either had committed. A check followed by a write guards nothing: put the write "
        "in run.once(key, ...), or let a unique constraint or a conditional UPDATE decide."
    )
    if_lost = "One run overwrote the other, or each left the work to the other."

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._arrivals: Counter[str] = Counter()
        self._ended = threading.Event()

    def play(self) -> None:
        waiting: SimpleQueue[UUID] = SimpleQueue()
        failed = []
        for actor in ("run A", "run B"):
            waiting.put(self.enter(actor))

        def race() -> None:
            run_id = waiting.get()
            try:
                self.subject.attempt(run_id)
            except Exception as error:  # Losing to a unique constraint is fair, provided that the retry goes well.
                self.tell(self.cast[run_id], f"raises {summary(error)}")
                failed.append(run_id)
            finally:
                self._ended.set()

        threads.together(race, 2, threading.Event())
        for run_id in failed:
            self.retry(run_id)
        self.subject.attempt(self.enter("run C"))

    def before_commit(self, actor: str, number: int, connection: BaseDatabaseWrapper) -> None:
        with self._lock:
            self._arrivals[actor] = mine = self._arrivals[actor] + 1
        rival, give_up_at = "run B" if actor == "run A" else "run A", time.monotonic() + PATIENCE
        while self._arrivals[rival] < mine and time.monotonic() < give_up_at:
            if self._ended.wait(0.002) or self._someone_is_blocked(connection):
                return

    def _someone_is_blocked(self, connection: Any) -> bool:
        with suppress(Error):
            blocked = "SELECT FROM pg_locks WHERE NOT granted AND pid = ANY(%s)"
            return connection.vendor == "postgresql" and bool(
                connection.connection.execute(blocked, [list(self.backends)]).rowcount
            )
        return False


class Crashing(Scenario):
    if_doubled = (
        "The effect was out before the record of it had committed, so the retry repeated it. Write both in one "
        "run.once(key, fn), and leave mail, tasks and webhooks to jobs.outbox."
    )
    if_lost = (
        "The record that the work is done committed before the work, so the retry skipped it. Do the work inside "
        "run.once(key, fn), and leave mail, tasks and webhooks to jobs.outbox, not to on_commit."
    )

    def __init__(self, subject: Subject, when: str, number: int, where: str) -> None:
        super().__init__(subject)
        self._moment: tuple[str, int] | None = (when, number)
        self._dead: Attempt | None = None
        self.title = f"a crash just {where}{'' if subject.policy.at_most_once else ', then a retry'}"

    def play(self) -> None:
        run_id = self.enter("the run")
        with suppress(Crash):
            self.subject.attempt(run_id)
        victim, self._dead, self._moment = self._dead, None, None
        if not victim:
            return
        self.may_lose = victim.policy.at_most_once
        if victim.claim.run_id != run_id:
            self._go_on(run_id, victim.claim.run_id)
        elif not (self.may_lose or _has_ended_well(run_id)):  # A batch commits its outcome with its work.
            self.retry(run_id)

    def _go_on(self, run_id: UUID, child: UUID) -> None:
        """An at-most-once child is left uncertain, and its parent may well fail for that."""
        if not (self.may_lose or _has_ended_well(child)):
            self.tell("the child", "is retried")
            operations.retry(child, who="assert_once")
        if Ticket.objects.filter(pk=run_id).exists():
            with suppress(ChildFailed) if self.may_lose else nullcontext():
                self.subject.attempt(run_id)
        self.subject.see_to_the_children(run_id)

    def before_commit(self, actor: str, number: int, connection: BaseDatabaseWrapper) -> None:
        self._reach(actor, "before", number)

    def after_commit(self, actor: str, number: int) -> None:
        self._reach(actor, "after", number)

    def before_outcome(self, actor: str, number: int) -> None:
        self._reach(actor, "ending", number)

    def before_effect(self) -> None:
        if self._dead:
            raise Crash

    def _reach(self, actor: str, when: str, number: int) -> None:
        if (when, number) == self._moment and not self._dead:
            self._dead = self.attempt
            self.tell(actor, "CRASHES")
        self.before_effect()


def _has_ended_well(run_id: UUID) -> bool:
    return Run.objects.filter(pk=run_id, outcome__in=[RunOutcome.SUCCEEDED, RunOutcome.DEGRADED]).exists()


def crashes(subject: Subject, commits: int, turns: int) -> Iterator[Scenario]:
    for number, when in product(range(1, commits + 1), ("before", "after")):
        yield Crashing(subject, when, number, f"{when} commit {number}")
    for number in range(1, turns + 1):
        what = "its outcome" if turns == 1 else f"the end of turn {number} of {turns}"
        yield Crashing(subject, "ending", number, f"before {what} is stored")
