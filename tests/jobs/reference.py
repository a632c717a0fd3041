"""What the ledger should do, in plain Python with no clock. test_model.py holds the real one to it.

Which ready runs are sent is admission's choice, so the model is told, and says only whether each was allowed.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count

BAD = ("failed", "uncertain")
#: Slots are simulated in the past, so a run that is made due now is in line behind all of them.
SLOTS_END = 10**6


@dataclass(frozen=True)
class Job:
    name: str
    group: str
    attempts: int
    backoff: float = 0
    lane: str = ""
    at_most_once: bool = False
    catch_up: str = "latest"
    jitter: float = 0


@dataclass(eq=False)
class Run:
    job: Job
    #: The name of its periodic task, if it is a slot.
    periodic: str | None
    #: Its place in line: runs that became due earlier have lower ones.
    place: int
    delayed: bool = False
    #: It was enqueued for later, so its slot is after those of all that were not.
    later: bool = False
    sent: bool = False
    under_way: bool = False
    #: Nobody has claimed, cancelled or retried it.
    untouched: bool = True
    holder: "Attempt | None" = None
    next_attempt: int = 1
    failures_in_a_row: int = 0
    outcome: str | None = None
    #: It ended badly, and has not ended in another way since.
    failed: bool = False
    attempts: list[tuple[int, str]] = field(default_factory=list)
    effects: list[tuple[int, str]] = field(default_factory=list)

    @property
    def subject(self):
        return self.periodic or self.job.name


@dataclass(eq=False)
class Attempt:
    run: Run
    number: int
    lapsed: bool = False

    @property
    def is_current(self):
        return self.run.holder is self


class Ledger:
    def __init__(self, seats):
        self.seats = seats
        self.runs = []
        self.paused = set()
        self.skipped = Counter()
        self._enqueue_keys, self._effect_keys = {}, set()
        self._places = count()

    @property
    def live(self):
        return [run for run in self.runs if not run.outcome]

    @property
    def failures_in_a_row(self):
        counts = Counter()
        for run in sorted(self.runs, key=lambda run: run.later):
            counts[run.subject] = 0 if run.outcome == "succeeded" else counts[run.subject] + run.failed
        return counts

    def state(self, run):
        """With the obstacle, if it is blocked."""
        if run.holder:
            return "running", None
        if run.delayed:
            return "delayed", None
        if run.job.group in self.paused:
            return "blocked", "group paused"
        if run.periodic in self.paused:
            return "blocked", "paused"
        if run.sent:
            return "sent", None
        if not run.under_way and any(other.under_way or other.place < run.place for other in self._rivals(run)):
            return "blocked", "overlap"
        return "ready", None

    def seated(self, lane):
        return [run for run in self.live if run.holder and run.job.lane == lane]

    def _rivals(self, run):
        return [other for other in self.live if run.periodic and other.periodic == run.periodic and other is not run]

    # Runs begin

    def enqueue(self, job, key=None, delayed=False):
        """The new run, or the one that has the key."""
        if (job, key) in self._enqueue_keys:
            return self._enqueue_keys[job, key]
        run = self._open(job, None, delayed=delayed, later=delayed)
        if key:
            self._enqueue_keys[job, key] = run
        return run

    def fire(self, periodic, job):
        """The run of the next slot. Unless the job catches up on all, that is the one still waiting, if any is."""
        for run in self.live:
            if run.periodic == periodic and run.untouched and job.catch_up == "latest":
                self.skipped[periodic] += 1
                return run
        return self._open(job, periodic)

    def _open(self, job, periodic, **more):
        self.runs.append(Run(job, periodic, next(self._places), **more))
        return self.runs[-1]

    # Attempts

    def refusal(self, run):
        """Why a claim would do nothing, if it would."""
        if run.outcome:
            return "ended"
        state, obstacle = self.state(run)
        if state not in ("ready", "sent"):
            return obstacle or state
        if any(other.under_way for other in self._rivals(run)):
            return "overlap"
        if run.job.lane and len(self.seated(run.job.lane)) >= self.seats[run.job.lane]:
            return "lane full"
        return None

    def claim(self, run):
        if self.refusal(run):
            return None
        run.holder = Attempt(run, run.next_attempt)
        run.under_way, run.untouched, run.sent = True, False, False
        return run.holder

    def take_effect(self, attempt, key):
        if not attempt.is_current:
            return "fenced"
        if (attempt.run.job, key) in self._effect_keys:
            return "already done"
        self._effect_keys.add((attempt.run.job, key))
        attempt.run.effects.append((attempt.number, key))
        return "done"

    def renew(self, attempt):
        attempt.lapsed = False
        return attempt.is_current

    def end(self, attempt, outcome, final=False):
        if not attempt.is_current:
            return False
        run = attempt.run
        run.attempts.append((attempt.number, outcome))
        run.holder, run.next_attempt = None, attempt.number + 1
        run.failures_in_a_row += 1
        if outcome in ("succeeded", "cancelled"):
            self._finish(run, outcome)
        elif outcome == "lost" and run.job.at_most_once:
            self._finish(run, "uncertain")
        elif final or run.failures_in_a_row >= run.job.attempts:
            self._finish(run, "failed")
        else:
            run.delayed = outcome == "failed" and run.job.backoff > 0
        return True

    def reap(self):
        for run in self.live:
            if run.holder and run.holder.lapsed:
                self.end(run.holder, "lost")

    def _finish(self, run, outcome):
        run.outcome, run.failures_in_a_row = outcome, 0
        run.delayed = run.sent = run.under_way = run.untouched = False
        run.failed = outcome in BAD

    # Operations. Each returns whether it is accepted.

    def cancel(self, run):
        if run.outcome:
            return False
        if run.holder:
            return self.end(run.holder, "cancelled")
        self._finish(run, "cancelled")
        return True

    def retry(self, run):
        if run.holder or run.outcome == "succeeded":
            return False
        if run.outcome or run.delayed:
            run.place = SLOTS_END + next(self._places)
            run.outcome, run.delayed, run.untouched = None, False, False
        return True

    def remove(self, periodic):
        """An attempt under way goes on, and a task that is set under the name again is not paused."""
        for run in self.live:
            if run.periodic == periodic and not run.holder:
                self.cancel(run)
        self.paused.discard(periodic)

    def pause(self, name):
        """A periodic task or a group."""
        self.paused.add(name)
        return True

    def resume(self, name):
        was_paused = name in self.paused
        self.paused.discard(name)
        return was_paused
