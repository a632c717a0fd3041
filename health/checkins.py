"""Sentry: check-ins for scheduled runs, and errors that say which run they belong to.

Sentry takes six check-ins a minute for a monitor, and drops the rest: a run whose closing one is dropped times out. So
what is sent follows from stored rows, on which all processes agree, and stays within that however the runs crowd.

The SDK only queues here, and sends from its own thread, so a Sentry that hangs delays no job.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.dispatch import receiver

from teei.health import conf, monitors
from teei.jobs import conf as jobs_conf
from teei.jobs import signals
from teei.jobs.compat import sentry
from teei.jobs.reports import Claim, Origin, RunOutcome, monitored

COMPLETED = (RunOutcome.SUCCEEDED, RunOutcome.DEGRADED)
#: Runs whose slots are this far apart open two check-ins in a minute at most.
APART = timedelta(seconds=45)
#: Sentry keeps a duration as milliseconds in 31 bits, and drops a check-in whose own does not fit.
LONGEST_DURATION = timedelta(days=24)


@receiver(signals.attempt_started)
def attempt_started(claim: Claim, **_: Any) -> None:
    if not sentry.is_on():
        return
    sentry.describe_scope(
        {"job": claim.job, "slot": claim.slot.isoformat(), "attempt": claim.attempt, "run": str(claim.run_id)}
    )
    if claim.fence == 1:  # Only a run's first claim.
        _report(claim, CheckIn.open)


@receiver(signals.attempt_ended)
def attempt_ended(claim: Claim, outcome: RunOutcome | None, **_: Any) -> None:
    def report() -> None:
        _report(claim, lambda check_in: check_in.close(outcome) if outcome else check_in.renew())

    if sentry.is_on():
        transaction.on_commit(report, jobs_conf.database(), robust=True)


def _report(claim: Claim, step: Callable[["CheckIn"], None]) -> None:
    if claim.origin == Origin.SCHEDULE and claim.cursor_id and conf.sentry_monitors():
        task = monitored.monitored(claim.cursor_id, claim.job)
        if slug := monitors.chosen_slug(task):
            step(CheckIn(claim, task, slug))


class CheckIn:
    """Its id is the run's, so any process can close the check-in of a worker that died."""

    def __init__(self, claim: Claim, task: monitored.Monitored, slug: str) -> None:
        assert claim.started_at
        self.claim, self.task, self.slug, self.started_at = claim, task, slug, claim.started_at

    def open(self) -> None:
        if self._stands_alone():
            self._send("in_progress")

    def renew(self) -> None:
        """The run goes on after an attempt. A repeated `in_progress` starts Sentry's timeout afresh."""
        if not (interlude := monitored.interlude(self.claim)):
            return
        stretch, wait = monitors.stretch(self.task.policy), interlude.ends - interlude.began
        age, last_age = interlude.began - self.started_at, (interlude.last_began or self.started_at) - self.started_at
        is_news = age // stretch > last_age // stretch or wait > stretch
        if interlude.chose_to_wait:  # Nobody knows for how long, and one flow may wait many times in a minute.
            wait, last = monitors.LONGEST_RUNTIME, interlude.last_wait
            is_news = not last or age // stretch > (last - self.started_at) // stretch
        if is_news and self._stands_alone():
            self._send("in_progress", wait=wait)

    def close(self, outcome: RunOutcome) -> None:
        """Of runs that crowd, the first in each minute to end well speaks for them, and so does the first not to."""
        ended_at = monitored.ended_at(self.claim) or self.started_at  # It may have been retried already.
        if not self._stands_alone():
            told = monitored.earlier_outcomes(self.claim, since=ended_at.replace(second=0, microsecond=0))
            if _status(outcome) in map(_status, told):
                return
        duration = min(max(ended_at - self.started_at, timedelta(0)), LONGEST_DURATION)
        self._send(_status(outcome), duration.total_seconds())

    def _stands_alone(self) -> bool:
        """Not so a run of a fast schedule, or one that catches up. The answer is the same at its start and its end."""
        previous = monitored.previous_slot(self.claim)
        due = self.claim.slot + self.task.policy.offset(self.task.name)
        return not previous or self.claim.slot - previous >= max(APART, self.started_at - due)

    def _send(self, status: str, duration: float | None = None, wait: timedelta = timedelta(0)) -> None:
        # Each carries the schedule: from two processes, the closing one may be the first to arrive.
        config = monitors.config(self.task.timetable, self.task.policy, self.claim.slot, wait)
        sentry.check_in(self.slug, self.claim.run_id.hex, status, duration, config)


def _status(outcome: str) -> str:
    return "ok" if outcome in COMPLETED else "error"
