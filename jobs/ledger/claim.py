"""A worker takes a run, and keeps it for as long as it renews its lease."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import IntegrityError

from teei.jobs import db
from teei.jobs.ledger import nodes
from teei.jobs.models import Ticket
from teei.jobs.models.base import NO_ARGUMENTS
from teei.jobs.policies import lanes
from teei.jobs.policies.policy import Policy

CLAIM = """
SELECT * FROM teei_jobs_claim_v1(
    %(run)s, %(job)s, %(worker)s, %(task_id)s, %(retries)s::int, %(inline)s, %(lease)s, %(limit)s,
    %(lost_attempts)s::int, %(at_most_once)s, %(lane)s, %(limits)s::jsonb, %(node)s::uuid
)"""

# A run that must wait for a seat, its turn or a resume goes back among the unsent. Any other message was a duplicate.
# Callers that overlap could hold a debounced run for ever, so one that they have kept from starting takes no more.
TURN_AWAY = """
WITH waiting AS (
    UPDATE teei_jobs_ticket t SET sent_at = NULL, sends = 0, lane = %(lane)s, urgent = urgent OR (
        debounce IS NOT NULL
        AND NOT EXISTS (SELECT FROM teei_jobs_ticket WHERE debounce = t.debounce AND run_id <> t.run_id)
        AND NOT EXISTS (SELECT FROM teei_jobs_ticket WHERE run_id = t.run_id FOR UPDATE SKIP LOCKED)
    )
    WHERE run_id = %(run)s AND claimed_at IS NULL AND sent_at IS NOT NULL AND retries <= %(retries)s
    RETURNING 1
)
UPDATE teei_jobs_run SET duplicates = duplicates + 1 WHERE id = (
    SELECT id FROM teei_jobs_run WHERE id = %(run)s AND NOT EXISTS (SELECT FROM waiting) FOR NO KEY UPDATE SKIP LOCKED
)
"""

RENEW = """
UPDATE teei_jobs_ticket SET lease_until = least(clock_timestamp() + lease, deadline), renewed_at = clock_timestamp()
WHERE run_id = %(run)s AND fence = %(fence)s AND coalesce(deadline > clock_timestamp(), true)
RETURNING 1
"""

# Only a lease that is falling behind is written. One that is locked is being ended, or renewed.
VOUCH = """
UPDATE teei_jobs_ticket SET lease_until = least(clock_timestamp() + lease, deadline) WHERE run_id IN (
    SELECT run_id FROM teei_jobs_ticket
    WHERE run_id = ANY(%(runs)s::uuid[]) AND claimed_at IS NOT NULL AND worker = %(worker)s
        AND lease_until < least(clock_timestamp() + lease * 0.7, deadline)
        AND coalesce(deadline > clock_timestamp(), true)
    FOR NO KEY UPDATE SKIP LOCKED
)
"""

# A lease of no length needs no chance to be renewed.
FORFEIT = """
UPDATE teei_jobs_ticket SET lease = '0', lease_until = least(lease_until, clock_timestamp())
WHERE claimed_at IS NOT NULL AND task_id = %(task_id)s AND worker = %(worker)s
"""


@dataclass(frozen=True)
class Claim:
    """Proof that an attempt once held a run. It is valid for as long as the ticket has the same fence."""

    run_id: UUID
    fence: int
    job: str
    cursor_id: int | None
    origin: str
    slot: datetime
    lane: str
    exclusive: bool
    attempt: int
    failures_in_a_row: int
    degraded: str
    started_at: datetime | None
    lost_attempts: int
    at_most_once: bool
    zone: str = "UTC"
    arguments: str = NO_ARGUMENTS
    context: str | None = None
    #: If it is a child: its parent, that one's slot, and how many runs are above it.
    parent_id: UUID | None = None
    parents_slot: datetime | None = None
    depth: int = 0
    #: It was being stopped already when it was claimed.
    is_stopped: bool = False
    #: Its caller runs it, and no message is involved.
    inline: bool = False
    #: It runs inside its caller's transaction, where nobody else can see it, and whose commit is not ours to refuse.
    borrowed: bool = False

    @classmethod
    def of(cls, ticket: Ticket) -> "Claim":
        """For ending a run from outside, whether or not an attempt holds it."""
        return cls(**{each.name: getattr(ticket, each.name) for each in fields(cls) if hasattr(ticket, each.name)})

    @property
    def tag(self) -> str:
        """The `application_name` that fence_v1.sql gives its transactions."""
        return f"teei:{self.run_id.hex}:{self.fence}"


def claim_for_message(run_id: UUID, policy: Policy, *, worker: str, task_id: str, retries: int = 0) -> Claim | None:
    """Claim a run, or record that the message did nothing."""
    # Two claims may pick the same seat; the index lets one through, and the other looks again.
    for _ in range(3):
        try:
            if claim := _claim(run_id, policy, worker=worker, task_id=task_id, retries=retries, inline=False):
                return claim
            break
        except IntegrityError:
            continue
    db.rows(TURN_AWAY, run=run_id, lane=policy.lane, retries=retries)
    return None


def claim_inline(run_id: UUID, policy: Policy, *, worker: str, in_turn: bool = False) -> Claim | None:
    """Claim a run for its caller. Only an overlap stops it, unless `in_turn`: then a lane, a pause and its time do."""
    borrowed = db.connection().in_atomic_block
    try:
        with db.atomic() if borrowed else nullcontext():  # Alone, it is READ COMMITTED whatever the default.
            claim = _claim(run_id, policy, borrowed, worker=worker, task_id="", retries=0, inline=not in_turn)
    except IntegrityError:
        return None
    return claim and replace(claim, inline=True, borrowed=borrowed)


def _claim(run_id: UUID, policy: Policy, borrowed: bool = False, **claimant: Any) -> Claim | None:
    terms: dict[str, Any] = {
        "job": policy.name,
        "lane": policy.lane,
        "lost_attempts": policy.lost_attempts or policy.attempts,
        "at_most_once": policy.at_most_once,
    }
    # Inside a caller's transaction, a seat or the lane's lock would hold up every worker until that commits.
    of_lane = lanes.of(policy.lane).terms_json if policy.lane and not borrowed else None
    node = nodes.this_worker if policy.may_be_challenged and claimant["task_id"] else None
    limits = {"lease": policy.lease, "limit": policy.time_limit, "limits": of_lane}
    found = db.call(CLAIM, run=run_id, node=node, **limits, **terms, **claimant)
    return Claim(run_id, **terms, **found[0]) if found else None


def renew(claim: Claim) -> bool:
    """False once the attempt is no longer valid. An expired lease that nobody has reaped can still be renewed."""
    return bool(db.rows(RENEW, run=claim.run_id, fence=claim.fence))


def vouch(run_ids: Sequence[UUID], worker: str) -> None:
    """Whichever attempts of this worker have these runs are known to be alive, though they may be unable to say so."""
    db.rows(VOUCH, runs=list(run_ids), worker=worker)


def forfeit(task_id: str, worker: str) -> None:
    """The process that ran this message is known to be dead, so nobody need wait for its lease."""
    db.rows(FORFEIT, task_id=task_id, worker=worker)
