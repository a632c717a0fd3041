-- What finish_v1.sql does, for runs of one kin that have succeeded or are degraded. Returns those that it had to refuse.
-- To store the same attempt again does nothing, and is no refusal.
--
-- Children are of one kin only if they have one parent, so no two of these wait for each other's tickets.
CREATE FUNCTION teei_jobs_finish_many_v1(ids uuid[], fences int[], outcomes text[], reasons text[], results text[])
RETURNS SETOF uuid LANGUAGE plpgsql AS $$
DECLARE
    ended teei_jobs_ticket[];
    now timestamptz;
    found_one record;
BEGIN
    WITH gone AS (
        DELETE FROM teei_jobs_ticket t
        WHERE run_id = ANY(ids) AND fence = fences[array_position(ids, run_id)]
            AND coalesce(deadline > clock_timestamp(), true)
            AND NOT EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = t.run_id)
        RETURNING t
    )
    SELECT coalesce(array_agg(t), '{}') INTO ended FROM gone;
    now := clock_timestamp();

    WITH done AS MATERIALIZED (
        SELECT t.*, given.outcome, given.reason, given.result
        FROM unnest(ended) t JOIN unnest(ids, outcomes, reasons, results) given (id, outcome, reason, result) ON given.id = t.run_id
    ), recorded AS (
        INSERT INTO teei_jobs_attempt (
            run_id, fence, number, worker, task_id, due_at, started_at, deadline, ended_at, outcome, reason, traceback
        )
        SELECT run_id, fence, attempt, worker, task_id, greatest(due_at, slot), claimed_at, deadline, now, outcome, reason, ''
        FROM done
    )
    UPDATE teei_jobs_run r SET
        outcome = done.outcome, reason = done.reason, result_json = done.result, unsettled = false, fence = done.fence + 1,
        started_at = coalesce(r.started_at, done.started_at), completed_at = now, ended_at = now, last_attempt = done.attempt
    FROM done WHERE r.id = done.run_id;

    FOR found_one IN
        SELECT run_id, waits_for FROM teei_jobs_ticket WHERE waits_for = ANY(ARRAY(SELECT run_id FROM unnest(ended)))
        FOR NO KEY UPDATE
    LOOP
        PERFORM teei_jobs_await_v1(found_one.run_id, found_one.waits_for);
    END LOOP;
    UPDATE teei_jobs_ticket SET parked = false WHERE run_id = ANY(ARRAY(
        SELECT run_id FROM teei_jobs_ticket
        WHERE debounce = ANY(ARRAY(SELECT debounce FROM unnest(ended) WHERE debounce IS NOT NULL)) AND parked
        FOR NO KEY UPDATE SKIP LOCKED
    ));

    -- The latest speaks for the others, unless they were, or are now, a setback.
    PERFORM teei_jobs_note_v1(ended[t.place], outcomes[given], reasons[given], now, now)
    FROM (
        SELECT ordinality::int AS place, run_id, attempt, array_position(ids, run_id) AS given,
            row_number() OVER (ORDER BY slot DESC) = 1 AS is_latest
        FROM unnest(ended) WITH ORDINALITY
    ) t WHERE is_latest OR outcomes[given] <> 'succeeded' OR attempt > 1;

    IF cardinality(ended) < cardinality(ids) THEN
        RETURN QUERY SELECT g.id FROM unnest(ids, fences, outcomes) g (id, its_fence, its_outcome) WHERE NOT EXISTS (
            SELECT FROM teei_jobs_attempt WHERE run_id = g.id AND fence = g.its_fence AND outcome = g.its_outcome
        );
    END IF;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off;
