"""Whether a lane's own limits are what holds its runs back, and which of its partitions have most of them."""

import json
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from teei.jobs import db
from teei.jobs.policies import lanes

#: In seconds. A run that could have started for longer than this is held up by something else.
SLACK = 5
MOST_LISTED = 5
#: How many pages of the table of tickets are read to find the busiest partitions.
PAGES = 1500

HOLDING_BACK = r"""
SELECT lane.name, coalesce((
    SELECT free <= 0 FROM teei_jobs_allowance_v1(lane.name, '', lane.busy, %(now)s)
), false) AS is_at_rate, lane.limits_each AND EXISTS (
    SELECT FROM teei_jobs_heads_v1(lane.name || E'\x1f') h, teei_jobs_state_v1(h, %(now)s) s WHERE s.state = 'ready'
) AND NOT EXISTS (
    SELECT FROM teei_jobs_ticket t WHERE t.lane = lane.name AND lane <> '' AND sent_at < %(lately)s AND send_error = ''
) AND NOT EXISTS (
    SELECT FROM teei_jobs_heads_v1(lane.name || E'\x1f') h, teei_jobs_state_v1(h, %(now)s) s
    WHERE s.state = 'ready' AND CASE WHEN h.partition = '' THEN h.due_at < %(lately)s ELSE EXISTS (
        SELECT FROM teei_jobs_turn u WHERE u.stream = h.stream AND u.at < %(lately)s AND coalesce(lane.seats_each > (
            SELECT count(DISTINCT CASE WHEN grouped THEN task_id ELSE run_id::text END) FROM teei_jobs_ticket t
            WHERE t.lane = lane.name AND t.partition = u.partition AND t.partition <> ''
                AND (t.sent_at IS NOT NULL OR t.claimed_at IS NOT NULL)
        ), true) OFFSET 0
    ) END
) AS are_partitions_at_limits
FROM jsonb_to_recordset(%(lanes)s::jsonb) lane (name text, busy jsonb, limits_each boolean, seats_each int)
"""

SHARE = """
SELECT least(1, %(pages)s * current_setting('block_size')::float8 / (1 + pg_relation_size('teei_jobs_ticket'))) AS share
"""

BUSIEST = """
SELECT *, (
    SELECT count(*) FROM teei_jobs_ticket t
    WHERE t.lane = top.lane AND t.partition = top.name AND t.partition <> '' AND t.claimed_at IS NOT NULL
) AS running FROM (
    SELECT lane, partition AS name, count(*) FILTER (WHERE claimed_at IS NULL) AS waiting
    FROM teei_jobs_ticket TABLESAMPLE SYSTEM (100 * %(share)s) REPEATABLE (0)
    WHERE partition <> '' AND lane <> '' AND (due_at <= %(now)s OR claimed_at IS NOT NULL)
    GROUP BY 1, 2 ORDER BY count(*) DESC, 1, 2 LIMIT %(most)s
) top
"""


class Partition(NamedTuple):
    lane: str
    name: str
    running: int
    waiting: int
    is_estimate: bool


def holding_back(names: list[str], now: datetime) -> dict[str, dict[str, Any]]:
    """The last two fields of a snapshot's `Lane`, for those of these lanes that have such limits."""
    asked = []
    for name in names:
        limits = lanes.of(name)
        # A short window is half empty at times, however busy the lane, so several are taken together.
        busy = (rate := limits.rate) and [rate.starts * max(1, SLACK // rate.seconds), rate.seconds + SLACK]
        if busy or limits.of_each:
            each = {"limits_each": bool(limits.of_each), "seats_each": limits.seats_each}
            asked.append({"name": name, "busy": busy, **each})
    lately = now - timedelta(seconds=SLACK)
    found = db.rows(HOLDING_BACK, lanes=json.dumps(asked), now=now, lately=lately) if asked else []
    return {row.pop("name"): row for row in found}


def busiest_partitions(now: datetime) -> list[Partition]:
    """By their runs that are due or running. Among very many, a sample is counted."""
    share = db.rows(SHARE, pages=PAGES)[0]["share"]
    found = []
    for row in db.rows(BUSIEST, share=share, now=now, most=MOST_LISTED):
        if share < 1:
            # Runs that were stored together lie together, so a page or two says little of a partition's size.
            if row["waiting"] < 100:
                break
            row["waiting"] = int(float(f"{row['waiting'] / share:.2g}"))
        found.append(Partition(**row, is_estimate=share < 1))
    return found
