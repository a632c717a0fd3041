"""Runs that wait under a lane or a rate which a deploy has changed. They would learn of it only after that wait."""

import json
from collections.abc import Iterable

from teei.jobs import db
from teei.jobs.policies import lanes, registry

BATCH = 1000

MOVE = """
UPDATE teei_jobs_ticket SET lane = %(lane)s WHERE run_id = ANY(ARRAY(
    SELECT run_id FROM teei_jobs_ticket WHERE stream = %(stream)s ORDER BY due_at LIMIT %(batch)s
    FOR NO KEY UPDATE SKIP LOCKED
))
"""

# Two ranges, so that the turns which are right are not read.
LOOK_AGAIN = """
UPDATE teei_jobs_turn SET at = least(at, statement_timestamp()), rate = NULL WHERE id = ANY(ARRAY(
    SELECT id FROM teei_jobs_turn
    WHERE lane = %(lane)s AND (rate < %(rate)s::jsonb::text OR rate > %(rate)s::jsonb::text)
    LIMIT %(batch)s FOR NO KEY UPDATE SKIP LOCKED
))
"""


def follow_the_code(streams: Iterable[str]) -> None:
    """Only for the owner and its stand-ins, so that few releases can disagree."""
    in_use = {stream: stream.split("\x1f") for stream in streams if not stream.startswith("\x1f")}
    for stream, (lane, job, *_) in in_use.items():
        policy = registry.policy(job)
        if policy.lane != lane and policy.belongs_here and not policy.plain:
            db.rows(MOVE, stream=stream, lane=policy.lane, batch=BATCH)
    for lane in {parts[0] for parts in in_use.values() if "#" in parts[-1]}:
        db.rows(LOOK_AGAIN, lane=lane, rate=json.dumps(lanes.of(lane).rate_each), batch=BATCH)
