-- Gives a run to an attempt, by raising its fence. Returns no row if the run cannot start now.
--
-- An inline caller waits for no lane, pause or due time. Two claims that pick one seat, or would overlap, are told
-- apart by a unique index. A lane's other `terms` are counted, so its claims go one at a time.
CREATE FUNCTION teei_jobs_claim_v1(
    the_run uuid, the_job text, the_worker text, the_task_id text, its_retries int, inline boolean,
    lease_seconds float8, limit_seconds float8, most_lost int, only_once boolean, the_lane text, terms jsonb,
    the_node uuid
) RETURNS TABLE (
    fence int, cursor_id bigint, origin text, slot timestamptz, exclusive boolean, attempt int,
    failures_in_a_row int, degraded text, started_at timestamptz, zone text, arguments text, context text,
    parent_id uuid, parents_slot timestamptz, depth int, is_stopped boolean, kin uuid, due_at timestamptz
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    now timestamptz := clock_timestamp();
    seats int := terms ->> 'seats';
    free_seat int;
    its_partition text;
    spends boolean := false;
    moment timestamptz;
BEGIN
    IF terms - 'seats' <> '{}' AND NOT inline THEN
        -- The ticket first: whoever has the lane's lock must wait for nobody.
        SELECT t.partition, t.started_at IS NULL INTO its_partition, spends FROM teei_jobs_ticket t
        WHERE t.run_id = the_run AND t.claimed_at IS NULL FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN;
        END IF;
        PERFORM pg_advisory_xact_lock(hashtext('teei:lane'), hashtext(the_lane));
        now := clock_timestamp();
        IF spends AND (SELECT free <= 0 FROM teei_jobs_allowance_v1(the_lane, '', terms -> 'rate', now))
            OR its_partition <> '' AND (
                spends AND (SELECT free <= 0 FROM teei_jobs_allowance_v1(the_lane, its_partition, terms -> 'rate_each', now))
                OR (terms ->> 'seats_each')::int <= (
                    SELECT count(DISTINCT CASE WHEN t.grouped THEN t.task_id ELSE t.run_id::text END) FROM teei_jobs_ticket t
                    WHERE t.lane = the_lane AND t.partition = its_partition AND t.partition <> '' AND t.claimed_at IS NOT NULL
                )
            )
        THEN
            RETURN;
        END IF;
    END IF;

    IF seats IS NOT NULL AND NOT inline THEN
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
        -- One reading of the clock, for this row: a lease that ends at the deadline tells a time-out from a loss.
        (lease_until, deadline) = (
            SELECT c + least(lease_seconds, limit_seconds) * interval '1 s', c + limit_seconds * interval '1 s'
            FROM clock_timestamp() c WHERE t.run_id IS NOT NULL
        ),
        lost_attempts = most_lost, at_most_once = only_once, lane = the_lane, seat = free_seat,
        sent_at = NULL, sends = 0, send_error = '', urgent = false, parked = false, late_at = NULL, answer_by = NULL,
        waiting = '', waits_for = NULL, grouped = false
    WHERE t.run_id = the_run AND t.claimed_at IS NULL AND (
        inline OR t.retries <= its_retries AND (SELECT state IN ('ready', 'sent') FROM teei_jobs_state_v1(t, now))
    ) AND (
        -- A caller that has given it new arguments holds it until they are committed. No worker should wait for that.
        t.debounce IS NULL OR EXISTS (SELECT FROM teei_jobs_ticket WHERE run_id = the_run FOR UPDATE SKIP LOCKED)
    )
    RETURNING t.fence, t.cursor_id, t.origin, t.slot, t.exclusive, t.attempt, t.strikes, t.degraded, t.started_at,
        t.claimed_at, t.kin, t.due_at
    INTO fence, cursor_id, origin, slot, exclusive, attempt, failures_in_a_row, degraded, started_at, moment, kin, due_at;

    IF FOUND THEN
        IF spends AND terms ? 'rate' THEN
            PERFORM teei_jobs_spend_v1(the_lane, '', terms -> 'rate', moment);
        END IF;
        IF spends AND terms ? 'rate_each' AND its_partition <> '' THEN
            PERFORM teei_jobs_spend_v1(the_lane, its_partition, terms -> 'rate_each', moment);
        END IF;
        SELECT r.zone, r.arguments, r.context INTO zone, arguments, context FROM teei_jobs_run r WHERE r.id = the_run;
        SELECT c.parent_id, c.slot, c.depth INTO parent_id, parents_slot, depth FROM teei_jobs_child c WHERE c.run_id = the_run;
        depth := coalesce(depth, 0);
        is_stopped := EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = the_run);
        RETURN NEXT;
    END IF;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off;
