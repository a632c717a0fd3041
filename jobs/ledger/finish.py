"""An attempt ends. This is the one place that decides whether its run ends too, or waits for another attempt."""

import random
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from teei.jobs import db, signals
from teei.jobs.errors import LONGEST_WAIT, Waiting
from teei.jobs.ledger import stop
from teei.jobs.ledger.claim import Claim
from teei.jobs.models import Attempt, AttemptOutcome, Child, FlowStep, RunOutcome, Skip, Sweep, Ticket
from teei.jobs.policies.policy import Policy

MOST_DOUBLINGS = 8
#: A job that stops its own worker every time looks just like a deploy, until it has done so this often.
MOST_INTERRUPTIONS = 10

CUT_OFF = (AttemptOutcome.LOST, AttemptOutcome.TIMED_OUT, AttemptOutcome.CANCELLED)
BAD = (RunOutcome.FAILED, RunOutcome.UNCERTAIN, RunOutcome.UNDISPATCHED)

FINISH = """
SELECT teei_jobs_finish_v1(
    %(run)s, %(fence)s::int, %(outcome)s, %(reason)s, %(skip)s, %(how)s, %(cut_off)s, %(traceback)s, %(result)s
) AS stored"""

RELEASE = """
SELECT teei_jobs_release_v1(
    %(run)s, %(fence)s::int, %(how)s, %(cut_off)s, %(reason)s, %(traceback)s,
    %(attempt)s::int, %(failures)s::int, %(degraded)s, %(delay)s, %(retries)s::int, %(expected_in)s,
    %(waits_as)s, %(awaited)s::uuid[]
) AS stored"""


@dataclass(frozen=True)
class AttemptResult:
    """What became of an attempt."""

    how: AttemptOutcome
    reason: str = ""
    traceback: str = ""
    #: What the job returned, as JSON.
    result: str | None = None
    #: No further attempt, whatever the policy allows.
    final: bool = False
    #: The least wait before the next attempt.
    after: float = 0
    #: What it went on to wait for.
    waiting: Waiting | None = None
    #: Why it is degraded so far, if the run goes on.
    degraded: str = ""


def end_attempt(claim: Claim, result: AttemptResult, policy: Policy | None = None) -> bool:
    """Store the result and what follows from it. False if the attempt was no longer valid, and nothing was stored.

    The reaper passes no policy: the terms for a lost attempt are on the ticket.
    """
    if result.how in (AttemptOutcome.SUCCEEDED, AttemptOutcome.DEGRADED, AttemptOutcome.CANCELLED):
        return finish(claim, result, RunOutcome(result.how))
    if result.how == AttemptOutcome.STOPPED:
        was_broken_off = claim.at_most_once and not claim.is_stopped
        return finish(claim, result, RunOutcome.UNCERTAIN) if was_broken_off else _let_go(claim, result)
    if result.how == AttemptOutcome.INTERRUPTED and (claim.at_most_once or _interruptions(claim) >= MOST_INTERRUPTIONS):
        result = replace(result, how=AttemptOutcome.LOST)
    # Going on after a budget would start the job from its top, just as a lost attempt's successor would.
    if claim.at_most_once and result.how in (*CUT_OFF, AttemptOutcome.CONTINUED):
        return finish(claim, result, RunOutcome.UNCERTAIN)

    failures = claim.failures_in_a_row
    if failures and _progressed(claim):
        failures = 0
    if waiting := result.waiting:
        terms = {"delay": waiting.seconds, "waits_as": waiting.kind, "awaited": list(waiting.children)}
        return _release(claim, result, claim.attempt, failures, degraded=result.degraded, **terms)
    if result.how == AttemptOutcome.CONTINUED:
        # A caller that runs it inline goes straight on, so nobody should send it meanwhile.
        taken = 0 if claim.inline else None
        return _release(claim, result, claim.attempt, failures, delay=0, degraded=result.reason, expected_in=taken)
    if result.how == AttemptOutcome.INTERRUPTED:
        return _release(claim, result, claim.attempt, failures)
    if claim.grouped and result.how in CUT_OFF:  # Nobody can tell which of its group was to blame.
        return _release(claim, result, claim.attempt, failures)

    failures += 1
    if policy is None or result.how in CUT_OFF:
        allowed, delay = claim.lost_attempts, None
    else:
        allowed, delay = policy.attempts, max(result.after, backoff(policy.backoff, failures))
    if result.final or failures >= allowed:
        undispatched = result.how == AttemptOutcome.UNDISPATCHED
        return finish(claim, result, RunOutcome.UNDISPATCHED if undispatched else RunOutcome.FAILED)
    return _release(claim, result, claim.attempt + 1, failures, delay=delay)


def backoff(first: float, failures: int) -> float:
    return first * 2 ** min(failures - 1, MOST_DOUBLINGS) * random.uniform(1, 1.25)


def await_retry(claim: Claim, *, retries: int, expected_in: float) -> bool:
    """A plain task is sending its own retry. The run waits for that message, and takes no older one."""
    result = AttemptResult(AttemptOutcome.FAILED, "It called self.retry().")
    changes = {"delay": 0, "retries": retries, "expected_in": max(expected_in, 0)}
    return _release(claim, result, claim.attempt + 1, claim.failures_in_a_row, **changes)


def finish(claim: Claim, result: AttemptResult, outcome: RunOutcome, skip: Skip | None = None) -> bool:
    """End the run, whether it is running or waiting."""
    if _store(FINISH, claim, result, outcome, skip=skip and skip.value):
        return True
    is_attempts_own = result.how != AttemptOutcome.CANCELLED
    return is_attempts_own and stop.is_stopped(claim.run_id) and _let_go(claim, result)


def finish_waiting(run_id: UUID, outcome: RunOutcome, reason: str = "", skip: Skip | None = None) -> None:
    """End the run, unless an attempt has it."""
    for ticket in Ticket.objects.filter(pk=run_id, claimed_at=None):
        finish(Claim.of(ticket), AttemptResult(AttemptOutcome.CANCELLED, reason), outcome, skip)


def _let_go(claim: Claim, result: AttemptResult) -> bool:
    """Of a run that is being stopped. `delivery/stops.py` ends it, once its children have ended."""
    return _release(claim, result, claim.attempt, 0, delay=LONGEST_WAIT, waits_as="stop")


def _progressed(claim: Claim) -> bool:
    return (
        Sweep.progressed(claim.run_id, claim.fence)
        or FlowStep.objects.filter(run=claim.run_id, fence=claim.fence).exists()
        or Child.objects.filter(parent=claim.run_id, fence=claim.fence).exists()
    )


def _release(claim: Claim, result: AttemptResult, attempt: int, failures: int, **changes: Any) -> bool:
    unchanged = {"delay": None, "degraded": claim.degraded, "retries": None, "expected_in": None}
    unchanged |= {"waits_as": "", "awaited": None}
    return _store(RELEASE, claim, result, None, attempt=attempt, failures=failures, **{**unchanged, **changes})


def _store(sql: str, claim: Claim, result: AttemptResult, outcome: RunOutcome | None, **params: Any) -> bool:
    (row,) = db.call(
        sql,
        run=claim.run_id,
        fence=claim.fence,
        how=result.how.value,
        cut_off=result.how in CUT_OFF,
        reason=result.reason,
        traceback=result.traceback,
        result=result.result,
        outcome=outcome and outcome.value,
        **params,
    )
    if row["stored"] and claim.started_at:
        signals.attempt_ended.send_robust(None, claim=claim, outcome=outcome)
    return row["stored"]


def _interruptions(claim: Claim) -> int:
    return Attempt.objects.filter(run_id=claim.run_id, outcome=AttemptOutcome.INTERRUPTED).count()
