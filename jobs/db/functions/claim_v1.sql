-- Gives a run to an attempt, by raising its fence. Returns no row if the run cannot start now.
--
-- An inline caller waits for no seat, pause or due time. Two claims that pick one seat, or would overlap, are told
-- apart by a unique index.
CREATE FUNCTION teei_jobs_claim_v1(
    the_run uuid, the_job text, the_worker text, the_task_id text, its_retries int, inline boolean,
    lease_seconds float8, limit_seconds float8, most_lost int, only_once boolean, the_lane text, seats int,
    the_node uuid
) RETURNS TABLE (
    fence int, cursor_id bigint, origin text, slot timestamptz, exclusive boolean, attempt int,
    failures_in_a_row int, degraded text, started_at timestamptz, zone text, arguments text, context text,
    parent_id uuid, parents_slot timestamptz, depth int, is_stopped boolean
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    now timestamptz := clock_timestamp();
    free_seat int;
BEGIN
    IF the_lane <> '' AND NOT inline THEN
        WITH taken AS (SELECT seat FROM teei_jobs_ticket WHERE lane = the_lane AND seat IS NOT NULL)
        SELECT min(n) INTO free_seat FROM generate_series(1, seats) n
        WHERE n NOT IN (TABLE taken) AND (SELECT count(*) FROM taken) < seats;
        IF free_seat IS NULL THEN
            RETURN;
        END IF;
    END IF;

    -- The slot is read from the ticket: a claim that waited for the owner to move it sees only that row afresh.
    UPDATE teei_jobs_ticket t SET
        fence = t.fence + 1, job = the_job, worker = the_worker, task_id = the_task_id, node = the_node,
        claimed_at = clock_timestamp(), started_at = coalesce(t.started_at, clock_timestamp()),
        lease = lease_seconds * interval '1 s', renewed_at = clock_timestamp(),
        lease_until = clock_timestamp() + least(lease_seconds, limit_seconds) * interval '1 s',
        deadline = clock_timestamp() + limit_seconds * interval '1 s',
        lost_attempts = most_lost, at_most_once = only_once, lane = the_lane, seat = free_seat,
        sent_at = NULL, sends = 0, send_error = '', urgent = false, parked = false, late_at = NULL, answer_by = NULL,
        waiting = '', waits_for = NULL
    WHERE t.run_id = the_run AND t.claimed_at IS NULL AND (
        inline OR t.retries <= its_retries AND (SELECT state IN ('ready', 'sent') FROM teei_jobs_state_v1(t, now))
    )
    RETURNING t.fence, t.cursor_id, t.origin, t.slot, t.exclusive, t.attempt, t.strikes, t.degraded, t.started_at
    INTO fence, cursor_id, origin, slot, exclusive, attempt, failures_in_a_row, degraded, started_at;

    IF FOUND THEN
        SELECT r.zone, r.arguments, r.context INTO zone, arguments, context FROM teei_jobs_run r WHERE r.id = the_run;
        SELECT c.parent_id, c.slot, c.depth INTO parent_id, parents_slot, depth FROM teei_jobs_child c WHERE c.run_id = the_run;
        depth := coalesce(depth, 0);
        is_stopped := EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = the_run);
        RETURN NEXT;
    END IF;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off;
