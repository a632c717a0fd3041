-- Shows admission the parked runs of a periodic task again, if nothing blocks the first in line any more.
-- Of runs that may not overlap, that is the first alone.
CREATE FUNCTION teei_jobs_wake_v1(the_cursor bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    head teei_jobs_ticket;
    now timestamptz := clock_timestamp();
BEGIN
    SELECT * INTO head FROM teei_jobs_ticket WHERE cursor_id = the_cursor AND parked
    ORDER BY origin = 'backfill', due_at, run_id LIMIT 1;
    IF FOUND AND (SELECT obstacle IS NULL FROM teei_jobs_state_v1(head, now)) THEN
        UPDATE teei_jobs_ticket SET parked = false WHERE run_id = ANY(ARRAY(
            SELECT run_id FROM teei_jobs_ticket WHERE cursor_id = the_cursor AND parked
            ORDER BY origin = 'backfill', due_at, run_id LIMIT CASE WHEN head.exclusive THEN 1 ELSE 1000 END
            FOR NO KEY UPDATE SKIP LOCKED
        ));
    END IF;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off SET jit = off;
