"""Finds the periodic tasks that are alike in all that a verdict depends on, so that one of each kind can be judged.

Whoever makes a rule of health depend on another fact must add it here: to what sets a task apart, or to what is grouped
by. tests/health/test_cohorts.py compares the two ways of reading.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from teei.jobs import conf, db
from teei.jobs.compat.tasks import this_app
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.reports.snapshot.facts import OWNER_DELAY, STRAYS_MATTER_FOR

# History is probed only where the cursor and the summary leave room for a skip or a left-over. No slot of a cron line
# is within a minute of another, so a cursor that stands closer than that to its last run has skipped nothing since.
# The planner would sort all the rows if the kind were many columns, or if it counted the probes in with the grouping.
COHORTS = """
WITH task AS MATERIALIZED (
    SELECT p.name, c.id AS cursor_id, ROW(
            p.task, p.enabled, c.options ->> 'queue', CASE WHEN %(by_arguments)s THEN c.arguments END,
            c.one_off AND c.ticked,
            width_bucket(c.next_due, %(cutoffs)s::timestamptz[]), width_bucket(c.since, %(cutoffs)s::timestamptz[]),
            m.last_outcome, m.last_run IS NULL, m.failures, m.listed, m.failed_as, m.error, m.last_reason
        )::text AS kind, CASE
            WHEN c.timing IS NULL OR c.problem <> '' OR c.pin IS NOT NULL OR m.last_stray > %(strays_since)s THEN true
            WHEN c.id IN (SELECT unnest(%(cursors)s::bigint[])) OR p.id IN (SELECT unnest(%(rows)s::bigint[])) THEN true
            WHEN p.name IN (SELECT unnest(%(names)s::text[])) THEN true
            WHEN c.one_off AND c.id IN (SELECT unnest(%(unsettled)s::bigint[])) THEN true
            -- One that is plainly spent has run at the time that it has now. That is text, which a cast might refuse.
            WHEN c.one_off AND c.ticked AND NOT p.enabled AND (
                c.last_slot >= coalesce(c.starts_at, c.last_slot) AND coalesce(
                    c.timing ->> 'at' LIKE to_char(c.last_slot AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"%%+00:00"'),
                    true
                )
            ) IS NOT TRUE THEN true
            WHEN m.last_slot IS DISTINCT FROM m.swept_slot AND EXISTS (
                SELECT FROM teei_jobs_run r JOIN teei_jobs_sweep s ON s.run_id = r.id
                WHERE r.cursor_id = c.id AND r.origin = 'schedule' AND r.slot = m.last_slot AND s.left_over > 0 OFFSET 0
            ) THEN true
            WHEN c.position <= greatest(c.since, m.last_slot) THEN false
            WHEN date_part('epoch', c.position) - date_part('epoch', m.last_slot) < CASE
                WHEN jsonb_typeof(c.timing -> 'seconds') = 'number' THEN (c.timing -> 'seconds')::float8 - 0.001 ELSE 59
            END AND m.last_slot >= c.since THEN false
            ELSE coalesce((
                SELECT skip IN ('late', 'superseded', 'unanswered', 'missed') FROM teei_jobs_run
                WHERE cursor_id = c.id AND origin = 'schedule' AND slot > greatest(c.since, m.last_slot)
                    AND outcome IS NOT NULL
                ORDER BY slot DESC LIMIT 1
            ), false)
        END AS apart
    FROM django_celery_beat_periodictask p
        LEFT JOIN teei_jobs_cursor c ON c.periodic_task_id = p.id
        LEFT JOIN teei_jobs_marker m ON m.subject = 'cursor:' || c.id
)
SELECT apart, array_agg(name) AS names, array_agg(cursor_id) AS cursor_ids FROM task GROUP BY apart, kind
"""


@dataclass(frozen=True)
class Apart:
    """The periodic tasks that must each be read, for what is known of them already."""

    cursors: Collection[int]
    rows: Collection[int]
    names: Collection[str]
    #: A one-off among these is apart too.
    unsettled: Collection[int]


def find(now: datetime, apart: Apart, by_arguments: bool) -> dict[str, dict[str, int]]:
    """The name of each periodic task to read, with the names and the cursors of those that it stands for."""
    policies = [Policy(""), *map(registry.policy, (*this_app().tasks, *conf.tasks()))]
    cutoffs = sorted({now - timedelta(seconds=late) for policy in policies for late in _thresholds(policy)})
    given = {name: list(values) for name, values in vars(apart).items()}
    found: dict[str, dict[str, int]] = {}
    for row in db.rows(
        COHORTS, **given, cutoffs=cutoffs, strays_since=now - STRAYS_MATTER_FOR, by_arguments=by_arguments
    ):
        if row["apart"]:
            found |= {name: {} for name in row["names"]}
        else:
            alike, first = dict(zip(row["names"], row["cursor_ids"], strict=True)), min(row["names"])
            del alike[first]
            found[first] = alike
    return found


def _thresholds(policy: Policy) -> list[float]:
    """The ages of a slot, or of a change, at which a verdict may turn."""
    return [late + jitter for late in (OWNER_DELAY.total_seconds(), policy.grace) for jitter in (0, policy.jitter)]
