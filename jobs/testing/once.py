"""`assert_once`: play every scenario from the same rows, and compare what each leaves behind."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from celery import Task

from teei.jobs import db
from teei.jobs.models import Run, RunOutcome
from teei.jobs.testing import account, guards
from teei.jobs.testing.account import Trial
from teei.jobs.testing.offline import offline
from teei.jobs.testing.running import Subject, enqueued_by
from teei.jobs.testing.scenarios import Again, Scenario, Together, crashes
from teei.jobs.testing.snapshot import Snapshot

#: Each commit adds two scenarios, and each scenario repeats every commit.
MOST_COMMITS = 150


def assert_once(
    a_job: Task,
    *,
    count: Callable[[], Any],
    expected: Any,
    slot: datetime | None = None,
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    last_success: datetime | None = None,
    follow: bool = False,
    reset: Callable[[], Any] | None = None,
    control: bool | Task = True,
    again: bool = True,
) -> None:
    """Assert that `count() == expected` however often the job runs, and wherever it crashes.

    The scenarios are one run, two in a row, two at once, and a crash on each side of each commit with a retry. Before
    each, the database and `mail.outbox` are put back, and `reset` is called. They end up as one run leaves them.
    A flow's children crash too. `again=False` leaves out the second runs, for effects that are once in each run.

    With the guards off, the count must come out wrong. `control` may instead be an unguarded copy of the job, or False.
    The other arguments are those of `run_job`.
    """
    __tracebackhide__ = True
    subject = Subject(a_job, slot, args := list(args), kwargs, last_success)
    if not callable(count):
        raise TypeError(f"count={count!r} must be a function, to be called after each scenario: Invoice.objects.count.")
    if db.connection().in_atomic_block:
        raise RuntimeError(
            "assert_once needs real commits, and this test runs inside a transaction. Mark it with "
            "@pytest.mark.django_db(transaction=True), or make it a TransactionTestCase."
        )
    name = subject.policy.name
    with offline(a_job.app):
        bench = Bench(Snapshot(), count, expected, follow, reset)
        trials = [first := bench.play(Scenario(subject))]
        if first.error:
            raise first.error
        if not first.is_right:
            raise AssertionError(account.of_failure(name, trials))
        commits, turns = first.scenario.commits, first.scenario.turns
        if max(commits, turns) > MOST_COMMITS:
            raise ValueError(
                f"{name} commits {max(commits, turns)} times here, and the limit is {MOST_COMMITS}. Use fewer rows."
            )
        after_one_run = Snapshot()
        trials += map(bench.play, [*[Again(subject), Together(subject)] * again, *crashes(subject, commits, turns)])
        if wrong := [trial for trial in trials if not trial.is_right]:
            raise AssertionError(account.of_failure(name, trials)) from wrong[0].error
        if leaky := [trial.scenario for trial in trials if trial.scenario.leaks]:
            raise AssertionError(account.of_leak(name, leaky[0]))
        if control:
            unguarded = subject if control is True else Subject(control, slot, args, kwargs, last_success)
            with guards.removed():
                controls = [bench.play(kind(unguarded)) for kind in (Again, Together)]
            # An error says that something else stood in the way, not that the count would have shown a double.
            if all(trial.is_right or trial.error for trial in controls):
                raise AssertionError(account.of_idle_control(name, controls))
        after_one_run.restore()


@dataclass
class Bench:
    start: Snapshot
    count: Callable[[], Any]
    expected: Any
    follow: bool
    reset: Callable[[], Any] | None

    def play(self, scenario: Scenario) -> Trial:
        self.start.restore()
        if self.reset:
            self.reset()
        try:
            with scenario.subject.window(), scenario.watching():
                scenario.play()
            if self.follow:
                scenario.subject.follow(list(scenario.cast))
        except Exception as error:
            return Trial(scenario, self.expected, None, error)
        return Trial(scenario, self.expected, deepcopy(self.count()), remarks=self._remarks(scenario))

    def _remarks(self, scenario: Scenario) -> tuple[str, ...]:
        degraded = Run.objects.filter(pk__in=scenario.cast, outcome=RunOutcome.DEGRADED).values_list(
            "reason", flat=True
        )
        remarks = [f"A run ended degraded: {reason}" for reason in degraded[:1]]
        if not self.follow and enqueued_by(scenario.cast).exists():
            remarks.append("What it enqueued has not run. If `count` looks at the effects of that, pass follow=True.")
        return tuple(remarks)
