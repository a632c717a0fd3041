-- Gives an attempt's process up to `most` more runs of one kin, the oldest first from a given place in their line.
-- It waits for no ticket of theirs. Those that have no message come first; with `sent_too`, others make up the number.
--
-- They join a `leader` that is still claimed, if one is given. In a lane one must be: the group has its seat, which goes
-- to the last of them, and each spends the lane's rates as it would alone.
CREATE FUNCTION teei_jobs_claim_more_v1(
    the_kin uuid, from_time timestamptz, after_run uuid, most int, sent_too boolean, leader uuid, leaders_fence int,
    the_job text, the_worker text, the_task_id text, lease_seconds float8, limit_seconds float8, most_lost int,
    the_lane text, terms jsonb, the_node uuid
) RETURNS TABLE (
    run_id uuid, fence int, slot timestamptz, attempt int, failures_in_a_row int, degraded text, started_at timestamptz,
    due_at timestamptz, late_at timestamptz, zone text, arguments text, context text, parent_id uuid,
    parents_slot timestamptz, depth int
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    led teei_jobs_ticket;
    now timestamptz := clock_timestamp();
    until_time timestamptz;
    before_run uuid;
    ids uuid[];
    lates timestamptz[];
    new int;
BEGIN
    IF leader IS NOT NULL THEN
        SELECT * INTO led FROM teei_jobs_ticket WHERE run_id = leader AND fence = leaders_fence FOR UPDATE;
        IF NOT FOUND THEN
            RETURN;
        END IF;
    END IF;
    IF terms - 'seats' <> '{}' THEN
        PERFORM pg_advisory_xact_lock(hashtext('teei:lane'), hashtext(the_lane));
        now := clock_timestamp();
        most := least(most, (SELECT free FROM teei_jobs_allowance_v1(the_lane, '', terms -> 'rate', now)));
        IF led.partition <> '' THEN
            most := least(most, (SELECT free FROM teei_jobs_allowance_v1(the_lane, led.partition, terms -> 'rate_each', now)));
        END IF;
        IF most <= 0 THEN
            RETURN;
        END IF;
    END IF;

    SELECT array_agg(t.run_id ORDER BY t.due_at, t.run_id), array_agg(t.late_at ORDER BY t.due_at, t.run_id),
        count(*) FILTER (WHERE t.started_at IS NULL)
    INTO ids, lates, new
    FROM (
        SELECT t FROM unnest(CASE WHEN sent_too THEN '{f,t}' ELSE '{f}'::boolean[] END) pass (is_sent), LATERAL (
            SELECT t FROM teei_jobs_ticket t
            WHERE kin = the_kin AND claimed_at IS NULL AND (sent_at IS NOT NULL) = pass.is_sent
                AND (due_at, run_id) > (from_time, after_run) AND due_at <= now
            ORDER BY due_at, run_id LIMIT most FOR UPDATE SKIP LOCKED
        ) its LIMIT most
    ) locked, LATERAL (SELECT (locked.t).*) t, teei_jobs_state_v1(locked.t, now) s
    WHERE s.obstacle IS NULL AND t.waiting = '' AND NOT EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = t.run_id);

    -- A partition with one seat starts its runs in order, so the group ends at the first that could start and is not in it.
    IF ids IS NOT NULL AND terms ->> 'seats_each' = '1' AND led.partition <> '' THEN
        SELECT t.due_at, t.run_id INTO until_time, before_run FROM teei_jobs_heads_v1(the_lane || E'\x1f') h, LATERAL (
            SELECT * FROM teei_jobs_ticket
            WHERE stream = h.stream AND partition = led.partition AND partition <> '' AND due_at <= now
            ORDER BY due_at, run_id LIMIT most + 1
        ) t, teei_jobs_state_v1(t, now) s
        WHERE t.run_id <> ALL(ids) AND t.priority = led.priority AND t.started_at IS NULL AND s.obstacle IS NULL
        ORDER BY 1, 2 LIMIT 1;
        IF FOUND THEN
            SELECT array_agg(run_id ORDER BY due_at, run_id), array_agg(late_at ORDER BY due_at, run_id),
                count(*) FILTER (WHERE started_at IS NULL)
            INTO ids, lates, new FROM teei_jobs_ticket WHERE run_id = ANY(ids) AND (due_at, run_id) < (until_time, before_run);
        END IF;
    END IF;
    IF ids IS NULL THEN
        RETURN;
    END IF;

    now := clock_timestamp();
    UPDATE teei_jobs_ticket SET grouped = true, seat = NULL WHERE run_id = leader;
    IF terms ? 'rate' THEN
        PERFORM teei_jobs_spend_v1(the_lane, '', terms -> 'rate', now) FROM generate_series(1, new);
    END IF;
    IF terms ? 'rate_each' AND led.partition <> '' THEN
        PERFORM teei_jobs_spend_v1(the_lane, led.partition, terms -> 'rate_each', now) FROM generate_series(1, new);
    END IF;

    -- A statement of its own, so that it sees the arguments which a debounced call committed before the lock.
    RETURN QUERY
    WITH claimed AS (
        UPDATE teei_jobs_ticket t SET
            fence = t.fence + 1, job = the_job, worker = the_worker, task_id = the_task_id, node = the_node, grouped = true,
            claimed_at = now, started_at = coalesce(t.started_at, now), renewed_at = now,
            lease = lease_seconds * interval '1 s', lease_until = now + least(lease_seconds, limit_seconds) * interval '1 s',
            deadline = now + limit_seconds * interval '1 s', lost_attempts = most_lost, at_most_once = false,
            lane = the_lane, seat = CASE WHEN t.run_id = ids[cardinality(ids)] THEN led.seat END,
            sent_at = NULL, sends = 0, urgent = false, parked = false, late_at = NULL, answer_by = NULL
        WHERE t.run_id = ANY(ids)
        RETURNING t.run_id, t.fence, t.slot, t.attempt, t.strikes, t.degraded, t.started_at, t.due_at
    )
    SELECT t.*, lates[array_position(ids, t.run_id)], r.zone, r.arguments, r.context, c.parent_id, c.slot, coalesce(c.depth, 0)
    FROM claimed t CROSS JOIN LATERAL (SELECT * FROM teei_jobs_run WHERE id = t.run_id LIMIT 1) r
        LEFT JOIN LATERAL (SELECT * FROM teei_jobs_child WHERE run_id = t.run_id AND r.parent_id IS NOT NULL LIMIT 1) c ON true
    ORDER BY t.due_at, t.run_id;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off;
