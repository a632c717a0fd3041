"""An attempt ends. This is the one place that decides whether its run ends too, or waits for another attempt."""

import random
from dataclasses import dataclass, replace
from typing import Any

from teei.jobs import prepared, signals
from teei.jobs.ledger.hold import Hold
from teei.jobs.models import Attempt, Ended, Outcome
from teei.jobs.models.sweeps import Sweep
from teei.jobs.policy import Policy

MOST_DOUBLINGS = 8
#: A job that stops its own worker every time looks just like a deploy, until it has done so this often.
MOST_INTERRUPTIONS = 10

# Past the deadline, only an ending that says the attempt was cut off is accepted.
VALID = "run_id = %(run)s AND fence = %(fence)s AND (%(cut_off)s OR coalesce(deadline > clock_timestamp(), true))"

LOG_ATTEMPT = """
INSERT INTO teei_jobs_attempt (
    run_id, fence, number, worker, task_id, due_at, started_at, deadline, ended_at, outcome, reason, traceback
)
SELECT run_id, fence, attempt, worker, task_id, greatest(due_at, slot), claimed_at, deadline, statement_timestamp(),
    %(ended)s, %(reason)s, %(traceback)s
FROM t WHERE claimed_at IS NOT NULL
"""

MARK = """, marked AS (
    INSERT INTO teei_jobs_marker AS m (
        subject, last_outcome, last_reason, last_slot, last_run, last_completed, last_success, last_success_slot,
        last_degraded, degraded_since, failures, failing_since, last_undispatched
    )
    SELECT %(subject)s, %(outcome)s, %(reason)s, slot, started_at, CASE WHEN %(completed)s THEN now END,
        CASE WHEN %(outcome)s = 'succeeded' THEN now END, CASE WHEN %(outcome)s = 'succeeded' THEN slot END,
        CASE WHEN %(outcome)s = 'degraded' THEN now END, CASE WHEN %(outcome)s = 'degraded' THEN now END,
        %(bad)s::boolean::int, CASE WHEN %(bad)s THEN now END, CASE WHEN %(outcome)s = 'undispatched' THEN now END
    FROM t, statement_timestamp() AS now
    WHERE NOT EXISTS (
        SELECT FROM teei_jobs_marker
        WHERE subject = %(subject)s AND %(may_lag)s AND last_outcome = 'succeeded'
            AND last_success > now - interval '1 s'
    )
    ON CONFLICT (subject) DO UPDATE SET
        last_outcome = excluded.last_outcome,
        last_reason = excluded.last_reason,
        last_slot = greatest(m.last_slot, excluded.last_slot),
        last_run = greatest(m.last_run, excluded.last_run),
        last_completed = greatest(m.last_completed, excluded.last_completed),
        last_success = greatest(m.last_success, excluded.last_success),
        last_success_slot = greatest(m.last_success_slot, excluded.last_success_slot),
        last_degraded = greatest(m.last_degraded, excluded.last_degraded),
        last_undispatched = greatest(m.last_undispatched, excluded.last_undispatched),
        degraded_since = CASE WHEN %(outcome)s = 'degraded' THEN least(m.degraded_since, excluded.degraded_since) END,
        failures = CASE WHEN %(bad)s THEN m.failures + 1 ELSE 0 END,
        failing_since = CASE WHEN %(bad)s THEN least(m.failing_since, excluded.failing_since) END
)"""

CLOSE = f"""
WITH t AS (DELETE FROM teei_jobs_ticket WHERE {VALID} RETURNING *), logged AS ({LOG_ATTEMPT}){{mark}}
UPDATE teei_jobs_run r SET
    outcome = %(outcome)s, reason = %(reason)s, result_json = %(result)s, unsettled = %(bad)s, fence = t.fence + 1,
    started_at = coalesce(r.started_at, t.started_at), ended_at = statement_timestamp(),
    completed_at = CASE WHEN %(completed)s THEN statement_timestamp() END,
    last_attempt = t.attempt - (t.claimed_at IS NULL)::int
FROM t WHERE r.id = %(run)s
RETURNING 1
"""
CLOSE_AND_MARK = CLOSE.format(mark=MARK)
CLOSE_ONLY = CLOSE.format(mark="")

# A lost attempt (no delay) keeps its due time, and with it its place at the head of its lane.
RELEASE = f"""
WITH t AS (SELECT * FROM teei_jobs_ticket WHERE {VALID} FOR UPDATE), logged AS ({LOG_ATTEMPT})
UPDATE teei_jobs_ticket SET
    fence = t.fence + 1, attempt = %(attempt)s, strikes = %(strikes)s, degraded = %(degraded)s,
    due_at = coalesce(clock_timestamp() + %(delay)s::float8 * interval '1 s', t.due_at),
    retries = coalesce(%(retries)s::int, t.retries),
    sent_at = clock_timestamp() + %(expected_in)s::float8 * interval '1 s',
    claimed_at = NULL, lease_until = NULL, deadline = NULL, seat = NULL
FROM t WHERE teei_jobs_ticket.run_id = %(run)s
RETURNING 1
"""

CUT_OFF = (Ended.LOST, Ended.TIMED_OUT, Ended.CANCELLED)
BAD = (Outcome.FAILED, Outcome.UNCERTAIN, Outcome.UNDISPATCHED)


@dataclass(frozen=True)
class Ending:
    """What became of an attempt."""

    how: Ended
    reason: str = ""
    traceback: str = ""
    result: str | None = None
    #: No further attempt, whatever the policy allows.
    final: bool = False
    #: The least wait before the next attempt.
    after: float = 0


def end(hold: Hold, ending: Ending, policy: Policy | None = None) -> bool:
    """Store the ending and what follows from it. False if the attempt was no longer valid, and nothing was stored.

    The reaper passes no policy: the terms for a lost attempt are on the ticket.
    """
    if ending.how == Ended.INTERRUPTED and not _may_hand_back(hold):
        ending = replace(ending, how=Ended.LOST)
    if ending.how in (Ended.SUCCEEDED, Ended.DEGRADED, Ended.CANCELLED):
        return close(hold, ending, Outcome(ending.how))
    if ending.how in CUT_OFF and hold.at_most_once:
        return close(hold, ending, Outcome.UNCERTAIN)

    strikes = 0 if hold.strikes and Sweep.progressed(hold.run_id, hold.fence) else hold.strikes
    if ending.how == Ended.CONTINUED:
        # A caller that runs it inline goes straight on, so nobody should send it meanwhile.
        taken = 0 if hold.inline else None
        return _release(hold, ending, hold.attempt, strikes, delay=0, degraded=ending.reason, expected_in=taken)
    if ending.how == Ended.INTERRUPTED:
        return _release(hold, ending, hold.attempt, strikes)

    strikes += 1
    if policy is None or ending.how in CUT_OFF:
        allowed, delay = hold.lost_attempts, None
    else:
        allowed, delay = policy.attempts, max(ending.after, backoff(policy.backoff, strikes))
    if ending.final or strikes >= allowed:
        return close(hold, ending, Outcome.UNDISPATCHED if ending.how == Ended.UNDISPATCHED else Outcome.FAILED)
    return _release(hold, ending, hold.attempt + 1, strikes, delay=delay)


def backoff(first: float, strikes: int) -> float:
    return first * 2 ** min(strikes - 1, MOST_DOUBLINGS) * random.uniform(1, 1.25)


def await_retry(hold: Hold, ending: Ending, *, retries: int, expected_in: float) -> bool:
    """A plain task is sending its own retry. The run waits for that message, and takes no older one."""
    return _release(hold, ending, hold.attempt + 1, hold.strikes, delay=0, retries=retries, expected_in=expected_in)


def close(hold: Hold, ending: Ending, outcome: Outcome) -> bool:
    """End the run, whether it is running or waiting."""
    subject = None if outcome == Outcome.CANCELLED else hold.subject
    return _store(
        CLOSE_AND_MARK if subject else CLOSE_ONLY,
        hold,
        ending,
        outcome,
        subject=subject,
        result=ending.result,
        bad=outcome in BAD,
        completed=hold.claimed_at is not None and ending.how in (Ended.SUCCEEDED, Ended.DEGRADED, Ended.FAILED),
        may_lag=outcome == Outcome.SUCCEEDED and hold.cursor_id is None,
    )


def _release(hold: Hold, ending: Ending, attempt: int, strikes: int, **changes: Any) -> bool:
    unchanged = {"delay": None, "degraded": hold.degraded, "retries": None, "expected_in": None}
    return _store(RELEASE, hold, ending, None, attempt=attempt, strikes=strikes, **{**unchanged, **changes})


def _store(sql: str, hold: Hold, ending: Ending, outcome: Outcome | None, **params: Any) -> bool:
    stored = prepared.rows(
        sql,
        run=hold.run_id,
        fence=hold.fence,
        cut_off=ending.how in CUT_OFF,
        ended=ending.how.value,
        reason=ending.reason,
        traceback=ending.traceback,
        outcome=outcome and outcome.value,
        **params,
    )
    if stored and hold.started_at:
        signals.attempt_ended.send_robust(None, hold=hold, ending=ending, outcome=outcome)
    return bool(stored)


def _may_hand_back(hold: Hold) -> bool:
    """Handing back repeats the work, which is safe only where a lost attempt would be repeated too."""
    if hold.at_most_once:
        return False
    return Attempt.objects.filter(run_id=hold.run_id, outcome=Ended.INTERRUPTED).count() < MOST_INTERRUPTIONS
