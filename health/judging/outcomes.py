"""What a subject's runs have come to."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

from teei.health.causes import Cause, Severity, State
from teei.health.judging.findings import Finding
from teei.health.judging.waits import a_run_that
from teei.health.wording import count, when
from teei.jobs.reports import AttemptOutcome, RunOutcome
from teei.jobs.reports.snapshot.facts import TREND, Subject

#: Failed runs in a row that are critical, unless the job sets `critical_after`.
CRITICAL_AFTER = 3


def troubles(subject: Subject, now: datetime) -> Iterator[Finding]:
    marker = subject.marker
    if subject.uncertain:
        clause = (
            f"it has {count(subject.uncertain, 'uncertain run')}, cut off at a point where its effect may have happened"
        )
        yield Finding(State.FAILING, _severity(subject), Cause.UNCERTAIN, clause)
    if failed := _failed(subject):
        yield failed
    if subject.expired:
        clause = f"it has {count(subject.expired, 'run')} that no worker took within max_late, and so never started"
        yield Finding(State.FAILING, Severity.WARNING, Cause.EXPIRED, clause)
    if retry := subject.retry:
        cause = Cause.UNDISPATCHED if retry.outcome == AttemptOutcome.UNDISPATCHED else Cause.RETRYING
        clause = (
            f"it is retrying {count(subject.work.retrying, 'run')}, after "
            f"{count(retry.failures_in_a_row, 'attempt')} that "
            f"{'could not be dispatched' if cause == Cause.UNDISPATCHED else 'failed'} since {when(retry.since)}: "
            f"{retry.reason}"
        )
        recent = retry.since > now - timedelta(seconds=subject.policy.grace)
        yield Finding(State.FAILING, Severity.WARNING, cause, clause, quiet=recent, error=retry.reason)
    if marker.last_outcome == RunOutcome.DEGRADED:
        clause = (
            f"it has been degraded since {when(marker.degraded_since)}: {'; '.join(marker.last_reason.splitlines())}"
        )
        yield Finding(State.DEGRADED, Severity.WARNING, Cause.DEGRADED, clause, error=marker.last_reason)
    if len(subject.left_over) == TREND and all(0 < a < b for a, b in pairwise(subject.left_over)):
        amounts = ", then ".join(f"{amount:,}" for amount in subject.left_over)
        clause = f"its backlog is growing: its last {TREND} runs left {amounts} rows over"
        yield Finding(State.DEGRADED, Severity.WARNING, Cause.BACKLOG, clause)


def _failed(subject: Subject) -> Finding | None:
    """A later slot makes up for a failed one. An enqueued run is work of its own, and must be dealt with."""
    marker, failed = subject.marker, subject.unsettled - subject.uncertain - subject.expired
    if marker.failures and not (marker.failed_as == RunOutcome.UNCERTAIN and subject.uncertain):
        undispatched = marker.failed_as == RunOutcome.UNDISPATCHED
        clause = (
            f"it {'could not be dispatched' if undispatched else 'has been failing'} since {when(marker.failing_since)}"
            f" ({count(marker.failures, 'run')}{' in a row' * (marker.failures > 1)}): {marker.error}"
        )
        cause = Cause.UNDISPATCHED if undispatched else Cause.FAILED
        return Finding(State.FAILING, _severity(subject), cause, clause, error=marker.error or "")
    if failed and (not subject.periodic or subject.task.spent):
        clause = f"it has {count(failed, 'failed run')} that nobody has retried or settled"
        return Finding(State.FAILING, Severity.WARNING, Cause.FAILED, clause, error=subject.unsettled_error)
    return None


def _severity(subject: Subject) -> Severity:
    critical = subject.marker.failures >= (subject.policy.critical_after or CRITICAL_AFTER)
    return Severity.CRITICAL if critical else Severity.WARNING


def all_well(subject: Subject) -> Finding:
    marker, work = subject.marker, subject.work
    if not subject.policy.watch:
        clause = "it is not watched: it is sent to a worker without these apps, so nothing is known of its runs"
        return Finding(State.UNKNOWN, Severity.OK, Cause.NOT_WATCHED, clause)
    if not marker.last_outcome and not subject.polled:
        return Finding(State.UNKNOWN, Severity.OK, Cause.NEVER_RAN, _not_yet(subject))
    if subject.wait:
        clause = f"it has {a_run_that(subject.wait)}"
    elif work.running:
        clause = f"it has been running since {when(work.started_at)}"
    elif marker.last_outcome == RunOutcome.SUCCEEDED:
        clause = f"its last run succeeded at {when(marker.last_success)}"
    elif marker.last_outcome:
        clause = f"its last run ({marker.last_outcome}) needs no more attention"
    else:
        clause = "it is idle: its own schedule has not yet said that it is due"
    if subject.dropped and not work.running:
        clause += f", and its slot of {when(subject.dropped.last)} was skipped"
    return Finding(State.HEALTHY, Severity.OK, Cause.FINE, clause)


def _not_yet(subject: Subject) -> str:
    if subject.wait:
        return f"it has yet to finish, and has {a_run_that(subject.wait)}"
    if subject.work.started_at:
        return f"its first run has been under way since {when(subject.work.started_at)}"
    if due := subject.work.oldest_due or subject.work.next_due or subject.task.owed:
        return f"it has never run{' on schedule' * subject.periodic}, and is due at {when(due)}"
    if subject.periodic:
        return "it has never run on schedule, and has no slot left"
    if subject.ended_as:
        return f"none of its runs has completed: the latest was {subject.ended_as}"
    return "it has never been enqueued"
