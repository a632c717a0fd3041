"""Every statement of a snapshot. History is read only by index, a few rows for each periodic task."""

from datetime import datetime

from teei.health.facts import TREND, Marks

#: The planner takes a probe for each periodic task to be costly, and would spend longer compiling than running it.
BEGIN = """
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit = off; SET LOCAL statement_timeout = '15s'
"""

#: Django's loader of times is written in Python, and would take half of a snapshot. These come as text instead.
MARKED_TIMES = [column for column, kind in Marks.__annotations__.items() if kind == datetime | None]
PERIODIC_TIMES = [*MARKED_TIMES, "since", "next_due"]

MARKS = ", ".join(f"m.{column}{'::text' * (column in MARKED_TIMES)}" for column in Marks._fields)

# A cursor without timing, or no cursor, means that no owner has read the row yet.
PERIODIC = f"""
SELECT p.id AS row_id, c.id AS cursor_id, p.name, btrim(p.task) AS job, p.enabled, c.timing::text, c.problem,
    c.since::text, c.next_due::text, c.arguments,
    c.options->>'queue' AS queue, c.pin->>'name' AS entry, c.retired_at IS NOT NULL AS retired,
    c.timing->>'kind' = 'polled' AS polled, c.one_off AND NOT p.enabled AND c.last_slot >= c.since AS spent,
    CASE WHEN NOT p.enabled AND NOT c.one_off AND c.ends_at IS NULL AND c.pin->>'enabled' IS DISTINCT FROM 'false'
        THEN CASE WHEN c.enabled THEN %(now)s ELSE c.since END END AS disabled_at,
    m.subject AS marked, {MARKS}
FROM django_celery_beat_periodictask p
    LEFT JOIN teei_jobs_cursor c ON c.periodic_task_id = p.id
    LEFT JOIN teei_jobs_marker m ON m.subject = 'cursor:' || c.id
"""

ENQUEUED = f"SELECT substr(m.subject, 5) AS job, {MARKS} FROM teei_jobs_marker m WHERE m.subject LIKE 'job:%%'"

# An attempt whose lease ran out waits like any run. A lost attempt keeps its due time, but waits only since it ended.
TICKETS = """
SELECT cursor_id, job, queue, lane, origin IN ('schedule', 'enqueue') AS counts,
    count(*) FILTER (WHERE due <= %(now)s) AS waiting,
    count(*) FILTER (WHERE due > %(now)s AND claimed_at IS NOT NULL) AS running,
    count(*) FILTER (WHERE strikes > (claimed_at IS NOT NULL)::int) AS retrying,
    min(due) FILTER (WHERE due <= %(now)s) AS oldest_due,
    min(due) FILTER (WHERE due > %(now)s AND claimed_at IS NULL) AS next_due,
    min(started_at) AS started_at,
    bool_or(exclusive AND started_at IS NOT NULL AND due > %(now)s) AS blocking,
    min(claimed_at) FILTER (WHERE exclusive AND deadline IS NULL) AS unbounded_since
FROM (
    SELECT *, CASE
        WHEN claimed_at IS NOT NULL THEN lease_until
        WHEN retries > 0 THEN greatest(due_at, sent_at)
        WHEN started_at IS NULL OR due_at > %(now)s THEN due_at
        ELSE greatest(due_at, (SELECT max(ended_at) FROM teei_jobs_attempt WHERE run_id = t.run_id))
    END AS due
    FROM teei_jobs_ticket t OFFSET 0
) ticket
GROUP BY 1, 2, 3, 4, 5
"""

# A second attempt that is running well is no news.
RETRIES = """
SELECT t.cursor_id, t.job, t.strikes, t.started_at AS since, a.outcome, a.reason
FROM (
    SELECT DISTINCT ON (cursor_id, job) cursor_id, job, run_id, strikes, started_at FROM teei_jobs_ticket
    WHERE strikes > (claimed_at IS NOT NULL)::int AND origin IN ('schedule', 'enqueue')
    ORDER BY cursor_id, job, strikes DESC
) t, LATERAL (
    SELECT outcome, reason FROM teei_jobs_attempt
    WHERE run_id = t.run_id AND outcome NOT IN ('continued', 'interrupted') ORDER BY fence DESC LIMIT 1
) a
"""

UNSETTLED = """
SELECT cursor_id, job, count(*) AS unsettled, count(*) FILTER (WHERE outcome = 'uncertain') AS uncertain
FROM teei_jobs_run WHERE unsettled AND (origin IN ('schedule', 'enqueue') OR outcome = 'uncertain') GROUP BY 1, 2
"""

#: How many rows of skips are read for each periodic task.
TAIL = 10

# A skip that somebody chose, such as a pause, ends the streak: the slots before it are no longer owed.
DROPPED = f"""
SELECT c.id AS cursor_id, sum(tail.slots)::bigint AS slots, min(tail.slot) AS first, max(tail.until) AS last,
    count(*) = {TAIL} AS longer
FROM teei_jobs_cursor c LEFT JOIN teei_jobs_marker m ON m.subject = 'cursor:' || c.id, LATERAL (
    SELECT slot, until, slots,
        bool_and(coalesce(skip IN ('late', 'superseded', 'unanswered', 'missed'), false)) OVER (ORDER BY slot DESC)
            AS unbroken
    FROM (
        SELECT slot, until, slots, skip FROM teei_jobs_run
        WHERE cursor_id = c.id AND origin = 'schedule' AND slot > greatest(m.last_slot, c.since) AND outcome IS NOT NULL
        ORDER BY slot DESC LIMIT {TAIL}
    ) latest
) tail
WHERE c.enabled AND tail.unbroken GROUP BY c.id
"""

LEFT_OVER = f"""
WITH behind AS MATERIALIZED (
    SELECT c.id, m.last_slot FROM teei_jobs_cursor c JOIN teei_jobs_marker m ON m.subject = 'cursor:' || c.id, LATERAL (
        SELECT FROM teei_jobs_run r JOIN teei_jobs_sweep s ON s.run_id = r.id
        WHERE r.cursor_id = c.id AND r.origin = 'schedule' AND r.slot = m.last_slot AND s.left_over > 0 LIMIT 1
    ) latest
)
SELECT behind.id AS cursor_id, array_agg(
    (SELECT coalesce(sum(left_over), 0)::bigint FROM teei_jobs_sweep WHERE run_id = r.id) ORDER BY r.slot
) AS left_over
FROM behind, LATERAL (
    SELECT id, slot FROM teei_jobs_run
    WHERE cursor_id = behind.id AND origin = 'schedule' AND slot <= behind.last_slot AND skip IS NULL
    ORDER BY slot DESC LIMIT {TREND}
) r
GROUP BY behind.id
"""

# A pause that has ended matters too, because what it held back has been waiting only since then.
PAUSES = """
SELECT DISTINCT ON (cursor_id, "group") * FROM teei_jobs_pause ORDER BY cursor_id, "group", since DESC, id DESC
"""
