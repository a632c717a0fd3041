"""A worker takes a run, and keeps it for as long as it renews its lease."""

from dataclasses import replace
from datetime import timedelta
from uuid import UUID

from django.db import IntegrityError

from teei.jobs import conf, db, prepared
from teei.jobs.ledger.hold import Hold
from teei.jobs.policy import Policy

#: A pause holds back every run of ticket `t`'s periodic task or group, except one that a person asked for.
UNPAUSED = """NOT EXISTS (
    SELECT FROM teei_jobs_pause p
    WHERE (p.cursor_id = t.cursor_id OR p."group" = t."group") AND t.origin <> 'manual'
        AND (p.until IS NULL OR p.until > statement_timestamp())
)"""

# The slot is read from the ticket: a claim that waited for the owner to move it sees only that row afresh.
CLAIM = f"""
UPDATE teei_jobs_ticket t SET
    fence = t.fence + 1, job = %(job)s, worker = %(worker)s, task_id = %(task_id)s,
    claimed_at = clock_timestamp(), started_at = coalesce(t.started_at, clock_timestamp()),
    lease = %(lease)s, lease_until = clock_timestamp() + least(%(lease)s, %(limit)s::interval),
    deadline = clock_timestamp() + %(limit)s::interval,
    lost_attempts = %(lost_attempts)s, at_most_once = %(at_most_once)s, lane = %(lane)s, seat = {{seat}},
    sent_at = NULL, sends = 0, late_at = NULL, answer_by = NULL
FROM teei_jobs_run r
WHERE t.run_id = %(run)s AND r.id = %(run)s AND t.claimed_at IS NULL AND {{ready}}
RETURNING {", ".join(f"t.{column}" for column in Hold.COLUMNS)}, r.zone, r.arguments
"""

READY = f"""t.due_at <= clock_timestamp() AND coalesce(t.late_at > clock_timestamp(), true)
    AND t.retries <= %(retries)s AND {UNPAUSED}"""

TAKEN_SEATS = "FROM teei_jobs_ticket s WHERE s.lane = %(lane)s AND s.seat IS NOT NULL"
FREE_SEAT = f"(SELECT min(n) FROM generate_series(1, %(seats)s) n WHERE n NOT IN (SELECT seat {TAKEN_SEATS}))"

CLAIM_INLINE = CLAIM.format(seat="NULL", ready="true")
CLAIM_FREELY = CLAIM.format(seat="NULL", ready=READY)
CLAIM_IN_LANE = CLAIM.format(seat=FREE_SEAT, ready=f"{READY} AND (SELECT count(*) {TAKEN_SEATS}) < %(seats)s")

# A run that must wait for a seat, its turn or a resume goes back among the unsent. Any other message was a duplicate.
TURN_AWAY = """
WITH waiting AS (
    UPDATE teei_jobs_ticket SET sent_at = NULL, sends = 0, lane = %(lane)s
    WHERE run_id = %(run)s AND claimed_at IS NULL AND sent_at IS NOT NULL AND retries <= %(retries)s
    RETURNING 1
)
UPDATE teei_jobs_run SET duplicates = duplicates + 1 WHERE id = %(run)s AND NOT EXISTS (SELECT FROM waiting)
"""

RENEW = """
UPDATE teei_jobs_ticket SET lease_until = least(clock_timestamp() + lease, deadline)
WHERE run_id = %(run)s AND fence = %(fence)s AND coalesce(deadline > clock_timestamp(), true)
RETURNING 1
"""

FORFEIT = """
UPDATE teei_jobs_ticket SET lease_until = least(lease_until, clock_timestamp())
WHERE claimed_at IS NOT NULL AND task_id = %(task_id)s AND worker = %(worker)s
"""


def claim(run_id: UUID, policy: Policy, *, worker: str, task_id: str, retries: int = 0) -> Hold | None:
    """Claim a run for a message, or record that the message did nothing."""
    sql = CLAIM_IN_LANE if policy.lane else CLAIM_FREELY
    # Two claims may pick the same seat; the index lets one through, and the other looks again.
    for _ in range(3):
        try:
            if hold := _claim(sql, run_id, policy, worker, task_id, retries):
                return hold
            break
        except IntegrityError:
            continue
    db.rows(TURN_AWAY, run=run_id, lane=policy.lane, retries=retries)
    return None


def claim_inline(run_id: UUID, policy: Policy, *, worker: str) -> Hold | None:
    """Claim a run for its caller, who waits for no lane, pause or due time. Only an overlap stops it."""
    borrowed = db.connection().in_atomic_block
    try:
        with db.atomic():
            hold = _claim(CLAIM_INLINE, run_id, policy, worker, "", 0)
    except IntegrityError:
        return None
    return hold and replace(hold, inline=True, borrowed=borrowed)


def _claim(sql: str, run_id: UUID, policy: Policy, worker: str, task_id: str, retries: int) -> Hold | None:
    claimed = prepared.rows(
        sql,
        run=run_id,
        job=policy.name,
        worker=worker,
        task_id=task_id,
        retries=retries,
        lease=timedelta(seconds=policy.lease),
        limit=policy.time_limit and timedelta(seconds=policy.time_limit),
        lost_attempts=policy.lost_attempts or policy.attempts,
        at_most_once=policy.at_most_once,
        lane=policy.lane,
        seats=policy.lane and conf.seats(policy.lane),
    )
    return Hold(**claimed[0]) if claimed else None


def renew(hold: Hold) -> bool:
    """False once the attempt is no longer valid. An expired lease that nobody has reaped can still be renewed."""
    return bool(db.rows(RENEW, run=hold.run_id, fence=hold.fence))


def forfeit(task_id: str, worker: str) -> None:
    """The process that ran this message is known to be dead, so nobody need wait for its lease."""
    db.rows(FORFEIT, task_id=task_id, worker=worker)
