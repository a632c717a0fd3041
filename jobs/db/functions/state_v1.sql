-- The state of a live run: delayed, blocked, ready, sent or running. A blocked run also has its obstacle, and so
-- has a delayed one that chose to wait: children, sleep, snooze or stop.
--
--   SELECT s.state, count(*) FROM teei_jobs_ticket t, teei_jobs_state_v1(t, now()) s GROUP BY 1;
--
-- It is plain SQL with no SET clause, so that the planner writes it into the calling statement.
CREATE FUNCTION teei_jobs_state_v1(t teei_jobs_ticket, at timestamptz) RETURNS TABLE (state text, obstacle text)
LANGUAGE sql STABLE AS $$
SELECT CASE
    WHEN t.claimed_at IS NOT NULL THEN 'running'
    WHEN t.due_at > at THEN 'delayed'
    WHEN obstacle IS NOT NULL THEN 'blocked'
    WHEN t.sent_at IS NOT NULL THEN 'sent'
    ELSE 'ready'
END, obstacle
FROM (SELECT CASE
    WHEN t.claimed_at IS NOT NULL THEN NULL
    WHEN t.due_at > at THEN nullif(t.waiting, '')
    WHEN t.late_at <= at THEN 'late'
    -- A pause holds back every run but one that a person asked for.
    WHEN t.origin <> 'manual' AND EXISTS (
        SELECT FROM teei_jobs_pause p WHERE p."group" = t."group" AND coalesce(p.until > at, true)
    ) THEN 'group paused'
    WHEN t.origin <> 'manual' AND EXISTS (
        SELECT FROM teei_jobs_jobpause p
        WHERE p.job = t.job AND p.origin IN ('', t.origin) AND coalesce(p.until > at, true)
    ) THEN 'job paused'
    WHEN t.origin <> 'manual' AND t.cursor_id IS NOT NULL AND EXISTS (
        SELECT FROM teei_jobs_pause p WHERE p.cursor_id = t.cursor_id AND coalesce(p.until > at, true)
    ) THEN 'paused'
    WHEN t.sent_at IS NOT NULL THEN CASE WHEN t.send_error <> '' THEN 'unsendable' END
    WHEN t.debounce IS NOT NULL AND t.started_at IS NULL AND NOT t.urgent AND EXISTS (
        SELECT FROM teei_jobs_ticket o WHERE o.debounce = t.debounce AND (o.started_at IS NOT NULL OR o.urgent)
    ) THEN 'debounce'
    -- Runs that may not overlap take turns: the one under way, then the oldest. A backfill yields to the schedule.
    WHEN t.exclusive AND t.started_at IS NULL AND (
        EXISTS (
            SELECT FROM teei_jobs_ticket o
            WHERE o.cursor_id = t.cursor_id AND o.exclusive AND o.started_at IS NOT NULL
        ) OR EXISTS (
            SELECT FROM teei_jobs_ticket o
            WHERE o.cursor_id = t.cursor_id AND o.exclusive
                AND (o.origin = 'backfill', o.due_at, o.run_id) < (t.origin = 'backfill', t.due_at, t.run_id)
                AND o.due_at <= at AND (t.origin <> 'manual' OR o.origin = 'manual')
        )
    ) THEN 'overlap'
END AS obstacle) why
$$;
