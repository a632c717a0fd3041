"""Every statement of a snapshot. History is read only by index, a few rows for each periodic task."""

# Release 1 does not write the last two, and keeps the latest failure as the last run.
MARKS = """
m.last_outcome, m.last_reason, m.last_slot, m.last_run, m.last_completed, m.last_success, m.last_degraded,
m.degraded_since, m.failures, m.failing_since, m.last_undispatched, m.last_stray, m.strays,
CASE WHEN m.listed <> m.failures OR m.failed_as IS NULL THEN m.last_outcome ELSE m.failed_as END AS failed_as,
CASE WHEN m.listed <> m.failures OR m.failed_as IS NULL THEN m.last_reason ELSE m.error END AS error
"""

# A cursor without timing, or no cursor, means that no owner has read the row yet.
PERIODIC = f"""
SELECT p.id AS row_id, c.id AS cursor_id, p.name, btrim(p.task) AS job, p.enabled, c.timing::text, c.problem,
    c.since, c.position, c.starts_at, c.ends_at, c.next_due, c.one_off, c.ticked, c.arguments,
    CASE WHEN c.one_off THEN c.last_slot END AS ran_at,
    c.options->>'queue' AS queue, c.pin->>'name' AS entry, c.retired_at IS NOT NULL AS retired,
    c.timing->>'kind' = 'polled' AS polled,
    CASE WHEN NOT p.enabled AND NOT c.one_off AND c.ends_at IS NULL AND c.pin->>'enabled' IS DISTINCT FROM 'false'
        THEN CASE WHEN c.enabled THEN %(now)s ELSE c.since END END AS disabled_at,
    m.subject AS marked, {MARKS}
FROM django_celery_beat_periodictask p
    LEFT JOIN teei_jobs_cursor c ON c.periodic_task_id = p.id
    LEFT JOIN teei_jobs_marker m ON m.subject = 'cursor:' || c.id
WHERE %(names)s::text[] IS NULL OR p.name = ANY(%(names)s::text[])
"""

ENQUEUED = f"SELECT substr(subject, 5) AS job, {MARKS} FROM teei_jobs_marker m WHERE starts_with(subject, 'job:')"

# A cancel or a skip leaves no summary.
ENDED_AS = """
SELECT job, (SELECT outcome FROM teei_jobs_run r WHERE r.job = wanted.job ORDER BY created_at DESC LIMIT 1) AS outcome
FROM unnest(%(jobs)s::text[]) wanted (job)
"""

# Every live run, but of a long backlog of enqueued ones only the front, and the first that is not due. The next after
# the front stands for all the rest that are due, which are in the same state, and are counted in the index alone.
# OFFSET 0 has each state worked out once. MATERIALIZED keeps the cost of the probes, few of which are ever made, out of
# the choice of how to group: beside it a sort of all the rows would look free.
# An attempt whose lease ran out waits like any run. A lost attempt keeps its due time, but waits only since it ended.
TICKETS = """
WITH streams AS MATERIALIZED (
    SELECT stream, origin = 'enqueue' AND NOT urgent AS backlog FROM teei_jobs_heads_v1('')
), chosen AS (
    SELECT t, 1 AS weight FROM teei_jobs_ticket t
    WHERE stream IS NULL AND (sent_at IS NOT NULL OR claimed_at IS NOT NULL OR parked)
    UNION ALL
    SELECT its.* FROM streams s, LATERAL (
        (
            SELECT t, 1 FROM teei_jobs_ticket t
            WHERE stream = s.stream AND due_at <= CASE WHEN backlog THEN %(now)s ELSE 'infinity'::timestamptz END
            ORDER BY due_at LIMIT CASE WHEN backlog THEN %(front)s END
        ) UNION ALL (
            SELECT t, 1 FROM teei_jobs_ticket t WHERE stream = s.stream AND backlog AND due_at > %(now)s
            ORDER BY due_at LIMIT 1
        ) UNION ALL
        SELECT t, (SELECT count(*) - %(front)s FROM (
            SELECT FROM teei_jobs_ticket WHERE stream = s.stream AND due_at <= %(now)s ORDER BY due_at LIMIT %(most)s
        ) due) FROM (
            SELECT t FROM teei_jobs_ticket t WHERE stream = s.stream AND backlog AND due_at <= %(now)s
            ORDER BY due_at OFFSET %(front)s LIMIT 1
        ) next
    ) its
), live AS MATERIALIZED (
    SELECT weight, cursor_id, job, queue, lane, origin IN ('schedule', 'enqueue') AS counts, started_at,
        CASE WHEN state = 'running' THEN lease_until <= %(now)s ELSE state <> 'delayed' END AS waiting,
        state IN ('ready', 'sent') AS ready,
        state = 'running' AS claimed, has_no_seat,
        state = 'delayed' AS delayed,
        strikes > 0 AS failed,
        strikes > (state = 'running')::int AND waits_as IS NULL AS retrying,
        exclusive AND started_at IS NOT NULL AS under_way,
        CASE
            WHEN state = 'running' THEN lease_until
            WHEN waits_as IN ('children', 'stop') THEN NULL
            WHEN retries > 0 THEN greatest(due_at, sent_at)
            WHEN started_at IS NULL OR state = 'delayed' THEN due_at
            ELSE greatest(due_at, (SELECT max(ended_at) FROM teei_jobs_attempt a WHERE a.run_id = ticket.run_id))
        END AS due,
        CASE WHEN exclusive AND deadline IS NULL THEN claimed_at END AS unbounded_since,
        CASE WHEN waits_as IS NOT NULL THEN run_id::text END AS waiter,
        CASE WHEN origin = 'enqueue' THEN run_id::text END AS enqueued,
        send_error
    FROM (
        SELECT t.run_id, t.cursor_id, t.job, t.queue, t.lane, t.origin, t.exclusive, t.strikes, t.retries, t.due_at,
            t.sent_at, t.started_at, t.claimed_at, t.lease_until, t.deadline, s.state, weight,
            t.grouped AND t.seat IS NULL AS has_no_seat,
            CASE WHEN s.state = 'delayed' THEN s.obstacle END AS waits_as,
            CASE WHEN t.send_error <> '' AND s.obstacle = 'unsendable' THEN t.send_error END AS send_error
        FROM chosen c (ticket), LATERAL (SELECT (c.ticket).*) t, teei_jobs_state_v1(c.ticket, %(now)s) s OFFSET 0
    ) ticket
)
SELECT cursor_id, job, queue, lane, counts,
    coalesce(sum(weight) FILTER (WHERE waiting), 0)::bigint AS waiting,
    coalesce(sum(weight) FILTER (WHERE ready), 0)::bigint AS ready,
    count(*) FILTER (WHERE claimed AND NOT waiting) AS running,
    count(*) FILTER (WHERE claimed AND NOT waiting AND has_no_seat) AS sharing_a_seat,
    min(due) FILTER (WHERE waiting) AS oldest_due,
    min(due) FILTER (WHERE NOT claimed AND NOT waiting) AS next_due,
    min(started_at) AS started_at,
    bool_or(under_way AND NOT waiting) AS blocking,
    min(started_at) FILTER (
        WHERE under_way AND CASE WHEN counts THEN delayed AND NOT retrying ELSE delayed OR failed END
    ) AS stalled_since,
    min(unbounded_since) AS unbounded_since,
    coalesce(min(waiter) FILTER (WHERE under_way), min(waiter)) AS waiter,
    (
        SELECT true FROM teei_jobs_child c WHERE c.run_id = (min(live.enqueued) FILTER (WHERE live.waiting))::uuid
    ) AS are_children,
    count(send_error) AS unsendable,
    max(send_error) AS send_error
FROM live GROUP BY 1, 2, 3, 4, 5
"""

# A parent points at one live child at a time, so it comes to rest on one that is stuck.
WAITS = """
SELECT t.run_id::text, t.waiting AS kind, t.started_at, t.due_at, t.exclusive, (
    WITH RECURSIVE below (job, waits_for, depth) AS (
        SELECT NULL, t.waits_for, 0
        UNION ALL
        SELECT c.job, c.waits_for, depth + 1 FROM below JOIN teei_jobs_ticket c ON c.run_id = below.waits_for
    ) SELECT job FROM below ORDER BY depth DESC LIMIT 1
) AS child_job
FROM teei_jobs_ticket t WHERE t.run_id = ANY(%(ids)s::uuid[])
"""

# A second attempt that is running well is no news, and nor is one that has gone on to wait.
RETRIES = """
SELECT failing.*, t.strikes AS failures_in_a_row, a.since, a.outcome, a.reason
FROM (
    SELECT cursor_id, job, count(*) AS retrying FROM teei_jobs_ticket
    WHERE strikes > 0 AND strikes > (claimed_at IS NOT NULL)::int AND origin IN ('schedule', 'enqueue') AND waiting = ''
    GROUP BY 1, 2
) failing, LATERAL (
    SELECT run_id, strikes FROM teei_jobs_ticket
    WHERE coalesce(cursor_id, 0) = coalesce(failing.cursor_id, 0) AND job = failing.job
        AND strikes > 0 AND strikes > (claimed_at IS NOT NULL)::int AND origin IN ('schedule', 'enqueue')
        AND waiting = ''
    ORDER BY strikes DESC, started_at LIMIT 1
) t, LATERAL (
    SELECT outcome, reason, min(ended_at) OVER () AS since FROM (
        SELECT * FROM teei_jobs_attempt
        WHERE run_id = t.run_id AND outcome NOT IN ('continued', 'interrupted', 'waiting')
        ORDER BY fence DESC LIMIT t.strikes
    ) failed ORDER BY fence DESC LIMIT 1
) a
"""

UNSETTLED = """
SELECT cursor_id, job, count(*) AS unsettled, count(*) FILTER (WHERE outcome = 'uncertain') AS uncertain,
    count(skip) AS expired, max(reason) FILTER (WHERE skip IS NULL AND outcome <> 'uncertain') AS error
FROM teei_jobs_run WHERE unsettled AND (origin IN ('schedule', 'enqueue') OR outcome = 'uncertain') GROUP BY 1, 2
"""

# A skip that somebody chose, such as a pause or a slot that the task declined, ends the streak: the slots before it
# are no longer owed.
DROPPED = """
SELECT c.id AS cursor_id, sum(tail.slots)::bigint AS slots, min(tail.slot) AS first, max(tail.until) AS last,
    count(*) = %(tail)s AS longer
FROM teei_jobs_cursor c LEFT JOIN teei_jobs_marker m ON m.subject = 'cursor:' || c.id, LATERAL (
    SELECT slot, until, slots,
        bool_and(coalesce(skip IN ('late', 'superseded', 'unanswered', 'missed'), false)) OVER (ORDER BY slot DESC)
            AS unbroken
    FROM (
        SELECT slot, until, slots, skip FROM teei_jobs_run
        WHERE cursor_id = c.id AND origin = 'schedule' AND slot > greatest(m.last_slot, c.since) AND outcome IS NOT NULL
        ORDER BY slot DESC LIMIT %(tail)s
    ) latest
) tail
WHERE (%(ids)s::bigint[] IS NULL OR c.id = ANY(%(ids)s::bigint[])) AND c.enabled AND tail.unbroken GROUP BY c.id
"""

LEFT_OVER = """
WITH behind AS MATERIALIZED (
    SELECT c.id, m.last_slot FROM teei_jobs_cursor c JOIN teei_jobs_marker m ON m.subject = 'cursor:' || c.id, LATERAL (
        SELECT FROM teei_jobs_run r JOIN teei_jobs_sweep s ON s.run_id = r.id
        WHERE r.cursor_id = c.id AND r.origin = 'schedule' AND r.slot = m.last_slot AND s.left_over > 0 LIMIT 1
    ) latest
    WHERE (%(ids)s::bigint[] IS NULL OR c.id = ANY(%(ids)s::bigint[])) AND m.last_slot IS DISTINCT FROM m.swept_slot
)
SELECT behind.id AS cursor_id, array_agg(
    (SELECT coalesce(sum(left_over), 0)::bigint FROM teei_jobs_sweep WHERE run_id = r.id) ORDER BY r.slot
) AS left_over
FROM behind, LATERAL (
    SELECT id, slot FROM teei_jobs_run
    WHERE cursor_id = behind.id AND origin = 'schedule' AND slot <= behind.last_slot AND skip IS NULL
    ORDER BY slot DESC LIMIT %(trend)s
) r
GROUP BY behind.id
"""
