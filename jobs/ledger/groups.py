"""Runs of one kin are claimed, renewed, finished and handed back together."""

import json
from collections.abc import Collection, Sequence
from uuid import UUID

from teei.jobs import db
from teei.jobs.ledger import nodes
from teei.jobs.ledger.claim import Claim
from teei.jobs.ledger.finish import AttemptResult
from teei.jobs.policies import lanes
from teei.jobs.policies.policy import Policy

CLAIM_MORE = """
SELECT * FROM teei_jobs_claim_more_v1(
    %(kin)s, %(from_time)s, %(after_run)s, %(most)s::int, %(sent_too)s, %(leader)s::uuid, %(fence)s::int, %(job)s,
    %(worker)s, %(task_id)s, %(lease)s, %(limit)s, %(lost_attempts)s::int, %(lane)s, %(limits)s::jsonb, %(node)s::uuid
)"""

FINISH_MANY = """
SELECT teei_jobs_finish_many_v1(
    %(runs)s::uuid[], %(fences)s::int[], array_agg(e ->> 0), array_agg(e ->> 1), array_agg(e ->> 2)
) AS refused FROM json_array_elements(%(endings)s::json) e
"""

# A debounced run stays started, since the next with its key may be waiting by now.
HAND_BACK = """
UPDATE teei_jobs_ticket t SET
    fence = t.fence + 1, claimed_at = NULL, lease_until = NULL, deadline = NULL, seat = NULL, grouped = false,
    kin = CASE WHEN NOT %(alone)s THEN kin END, late_at = CASE WHEN %(untouched)s THEN held.late_at END,
    started_at = CASE WHEN NOT %(untouched)s OR debounce IS NOT NULL OR started_at < claimed_at THEN started_at END
FROM unnest(%(runs)s::uuid[], %(fences)s::int[], %(lates)s::timestamptz[]) held (id, fence, late_at)
WHERE t.run_id = ANY(%(runs)s::uuid[]) AND t.run_id = held.id AND t.fence = held.fence
"""

# One that is locked is being ended.
RENEW_MANY = """
UPDATE teei_jobs_ticket SET lease_until = least(clock_timestamp() + lease, deadline), renewed_at = clock_timestamp()
WHERE run_id = ANY(ARRAY(
    SELECT run_id FROM teei_jobs_ticket
    WHERE run_id = ANY(%(runs)s::uuid[]) AND fence = (%(fences)s::int[])[array_position(%(runs)s::uuid[], run_id)]
        AND coalesce(deadline > clock_timestamp(), true)
    FOR NO KEY UPDATE SKIP LOCKED
))
"""

# As `claim.VOUCH`, for those that share these messages.
VOUCH = """
UPDATE teei_jobs_ticket SET lease_until = least(clock_timestamp() + lease, deadline) WHERE run_id = ANY(ARRAY(
    SELECT run_id FROM teei_jobs_ticket
    WHERE claimed_at IS NOT NULL AND grouped AND worker = %(worker)s AND task_id = ANY(%(task_ids)s)
        AND lease_until < least(clock_timestamp() + lease * 0.7, deadline) AND deadline > clock_timestamp()
    FOR NO KEY UPDATE SKIP LOCKED
))
"""

# The messages of a job that are behind one which was sent at a given time, for each process that takes them.
QUEUED = """
SELECT (
    SELECT count(*) FROM (
        SELECT FROM teei_jobs_ticket WHERE job = %(job)s AND queue = %(queue)s AND sent_at >= to_timestamp(%(sent_at)s)
        LIMIT 10000
    ) messages
)::float8 / (
    SELECT greatest(sum(concurrency), 1) FROM teei_jobs_node
    WHERE kind = 'worker' AND NOT stopped AND queues ? %(queue)s AND last_seen > statement_timestamp() - interval '10 s'
) AS each
"""

FIRST = UUID(int=0)


class Line:
    """The waiting runs of a leader's kin, from its own due time on. Each call goes on where the last one ended."""

    def __init__(self, leader: Claim, policy: Policy, *, worker: str, task_id: str) -> None:
        self._leader, self._policy, self._claimant = leader, policy, {"worker": worker, "task_id": task_id}
        self._place = leader.due_at, FIRST

    def claim(self, most: int, *, with_leader: bool = False, slack: float = 0) -> list[Claim]:
        """Their deadlines are `slack` seconds later than a lone run's would be."""
        leader, policy = self._leader, self._policy
        terms = {"job": policy.name, "lane": policy.lane, "lost_attempts": leader.lost_attempts}
        rows = db.call(
            CLAIM_MORE,
            kin=leader.kin,
            from_time=self._place[0],
            after_run=self._place[1],
            most=most,
            sent_too=bool(policy.batch),
            leader=leader.run_id if with_leader else None,
            fence=leader.fence,
            lease=policy.lease,
            limit=policy.time_limit and policy.time_limit + slack,
            limits=lanes.of(policy.lane).terms_json if policy.lane else None,
            node=nodes.this_worker if policy.may_be_challenged else None,
            **terms,
            **self._claimant,
        )
        alike = {"cursor_id": None, "origin": leader.origin, "exclusive": False, "at_most_once": False, "grouped": True}
        claims = [Claim(**row, **terms, **alike) for row in rows]  # type: ignore[arg-type]
        if rows:
            self._place = rows[-1]["due_at"], rows[-1]["run_id"]
        return claims


def messages_for_each_process(job: str, queue: str, sent_at: float) -> float:
    return db.call(QUEUED, job=job, queue=queue, sent_at=sent_at)[0]["each"]


def finish_many(endings: Sequence[tuple[Claim, AttemptResult]]) -> set[UUID]:
    """Each has succeeded, or is degraded. Returns the runs that were refused, as `finish` would refuse them."""
    if not endings:
        return set()
    told = json.dumps([(result.how, result.reason, result.result) for _, result in endings])
    return {row["refused"] for row in db.call(FINISH_MANY, endings=told, **_arrays([claim for claim, _ in endings]))}


def hand_back(claims: Collection[Claim], *, untouched: bool = False, alone: bool = False) -> None:
    """They wait again, and no attempt is recorded. If `untouched`, it is as if they had never been claimed."""
    if claims:
        lates = [claim.late_at for claim in claims]
        db.rows(HAND_BACK, lates=lates, untouched=untouched, alone=alone, **_arrays(claims))


def renew_many(claims: Collection[Claim]) -> None:
    if claims:
        db.rows(RENEW_MANY, **_arrays(claims))


def vouch(task_ids: Sequence[str], worker: str) -> None:
    db.rows(VOUCH, task_ids=list(task_ids), worker=worker)


def _arrays(claims: Collection[Claim]) -> dict[str, str]:
    """As text, which psycopg has no need to look into."""
    return {
        "runs": "{" + ",".join([claim.run_id.hex for claim in claims]) + "}",
        "fences": "{" + ",".join([str(claim.fence) for claim in claims]) + "}",
    }
