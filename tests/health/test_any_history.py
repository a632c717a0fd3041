"""Random histories, played on the real ledger. After each step, health must say what the whole history implies."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from random import Random

import pytest

from teei.jobs import conf, job, operations, retention
from teei.jobs.models import Attempt, Origin, Run
from tests.health.scene import MINUTELY, entry
from tests.support import driver

STEPS = 60
BAD = ("failed", "uncertain")


@job(attempts=2, backoff=0, overlap=True, catch_up="all", grace=9 * 10**8, lease=10**5, time_limit=10**6)
def chancy(run):
    pass


@dataclass(eq=False)
class Remembered:
    """A run, which the test remembers after it has been pruned."""

    id: object
    #: How it last ended. A cancel is no ending, but deals with a failure.
    outcome: str | None = None
    reason: str = ""
    live: bool = True
    dealt_with: bool = False
    pruned: bool = False
    first: dict[str, datetime] = field(default_factory=dict)

    @property
    def fails(self):
        return self.outcome in BAD and not self.dealt_with


def from_scratch(runs, periodic):
    """The state, the failures in a row, since when, the error, and since when it is degraded. `runs` are by slot."""
    failing, degraded = [], []
    for run in runs:
        if run.outcome == "succeeded":
            failing, degraded = [], []
        if "degraded" in run.first:
            failing = []
        failing += [run] * run.fails
        degraded += [run] * (run.outcome == "degraded")
    unsettled = [run for run in runs if run.fails and not run.live and (run.outcome == "uncertain" or not periodic)]
    last = next((run.outcome for run in reversed(runs) if run.outcome), None)
    state = "failing" if failing or unsettled else {None: "unknown", "degraded": "degraded"}.get(last, "healthy")
    return (
        state,
        len(failing),
        failing[0].first["failed"] if failing else None,
        failing[-1].reason if failing else None,
        degraded[0].first["degraded"] if degraded else None,
    )


class History:
    def __init__(self, scene, monkeypatch, seed, periodic):
        driver.forget_everything()
        self.scene, self.monkeypatch, self.random, self.periodic = scene, monkeypatch, Random(seed), periodic
        self.runs, self.moments, self.seen = [], [driver.now()], Counter()
        # If only retries end well, a row of failures grows long enough for one of them to cut it in two.
        self.only_retries_end_well = seed % 2
        scene.start("10:00:30", **{"subject": entry(MINUTELY, chancy)} if periodic else {})

    def play(self):
        steps = [self.open, self.end, self.retry, self.settle, self.cancel, self.skip, self.prune]
        for _ in range(STEPS):
            self.random.choices(steps, [6, 9, 4, 2, 1, 1, 2])[0]()
            self.moments.append(driver.now())
            verdict = self.scene.verdict("subject" if self.periodic else chancy, self.scene.now)
            marks = verdict.subject.marker
            error = marks.error if marks.failures else None
            stored = (verdict.state, marks.failures, marks.failing_since, error, marks.degraded_since)
            assert stored == from_scratch(self.runs, self.periodic), f"The summary: {verdict.reason}"
            self.seen[verdict.state] += 1
        return self.seen

    def one_that(self, fits):
        found = [run for run in self.runs if not run.pruned and fits(run)]
        return self.random.choice(found) if found else None

    def open(self):
        if self.periodic:
            self.scene.tick(self.scene.now + timedelta(minutes=1))
        else:
            driver.store(chancy, 1, Origin.ENQUEUE)
        self.runs.append(Remembered(Run.objects.filter(job=chancy.name).latest("slot").pk))

    def skip(self):
        if self.periodic:
            operations.pause(task=self.scene.beat.row("subject"), who="test")
            driver.sql("UPDATE teei_jobs_pause SET since = %(now)s", now=self.scene.now)
            self.scene.tick(self.scene.now + timedelta(minutes=1))
            driver.sql("DELETE FROM teei_jobs_pause")
            self.seen["skip"] += Run.objects.filter(skip="paused").exists()

    def end(self):
        if not (run := self.one_that(lambda run: run.live)):
            return
        well = [2, 3] if not self.only_retries_end_well else [6, 3] if run.outcome else [0, 0]
        how = self.random.choices(["succeed", "degrade", "give_up", "fail", "be_lost"], [*well, 3, 2, 1])[0]
        reason = [f"Step {len(self.moments)}"] * (how == "give_up")
        for _ in range(2 if how == "fail" else 1):
            assert getattr(driver.start(run.id, chancy, at_most_once=how == "be_lost"), how)(*reason)
            attempt = Attempt.objects.filter(run=run.id).last()
            run.first.setdefault("failed" if attempt.outcome == "lost" else attempt.outcome, attempt.ended_at)
        run.outcome = {"succeed": "succeeded", "degrade": "degraded", "be_lost": "uncertain"}.get(how, "failed")
        run.reason, run.live, run.dealt_with = Run.objects.get(pk=run.id).reason, False, False
        self.seen["out of turn"] += any(later.outcome for later in self.runs[self.runs.index(run) + 1 :])

    def retry(self):
        if run := self.one_that(lambda run: not run.live and run.outcome != "succeeded"):
            operations.retry(run.id, who="test")
            run.live = True
            self.seen["retry"] += 1

    def settle(self):
        if run := self.one_that(lambda run: not run.live and run.fails):
            succeeded = run.outcome == "uncertain" and self.random.random() < 0.5
            operations.settle(run.id, who="test", succeeded=succeeded)
            run.outcome, run.dealt_with = "succeeded" if succeeded else "failed", True
            self.seen["settle"] += 1

    def cancel(self):
        if run := self.one_that(lambda run: run.live):
            operations.cancel(run.id, who="test")
            run.live, run.dealt_with = False, True

    def prune(self):
        cutoff = self.random.choice(self.moments[-10:])
        self.monkeypatch.setattr(conf, "history_age", lambda: driver.now() - cutoff)
        retention.prune()
        self.monkeypatch.setattr(conf, "history_age", lambda: None)
        self.scene.add_worker(f"w{len(self.moments)}")  # The last one may have been pruned.
        kept = set(Run.objects.values_list("pk", flat=True))
        for run in self.runs:
            if run.id not in kept and not run.pruned:
                run.pruned = True
                run.dealt_with |= not self.periodic  # An enqueued run is asked about only while it is stored.
                self.seen["prune"] += 1


@pytest.mark.parametrize("periodic", [True, False], ids=["scheduled", "enqueued"])
def test_the_summary_gives_what_the_whole_history_does(scene, monkeypatch, periodic):
    seen = sum((History(scene, monkeypatch, seed, periodic).play() for seed in range(3)), Counter())
    expected = {"failing", "degraded", "healthy", "out of turn", "retry", "settle", "prune"}
    assert seen.keys() >= expected | ({"skip"} if periodic else set())


@pytest.mark.parametrize("guard", ["order of slots", "keeping failures in a row", "counting down"])
def test_without_a_guard_the_summary_and_the_history_differ(scene, monkeypatch, remove_guard, guard):
    remove_guard(guard)
    with pytest.raises(AssertionError, match="The summary"):
        [History(scene, monkeypatch, seed, periodic=True).play() for seed in range(20)]
