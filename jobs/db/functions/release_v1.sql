-- Ends an attempt whose run goes on. False if its fence has moved, and nothing was stored.
--
-- With no delay the run was lost: it keeps its due time, and so its place in its lane, and is sent at once.
-- With `expected_in`, someone else will bring it back within that many seconds, so it counts as sent.
-- With `waits_as` it chose to wait: for the delay, or until the children `the_awaited` have ended.
CREATE FUNCTION teei_jobs_release_v1(
    the_run uuid, the_fence int, attempt_outcome text, cut_off boolean, why text, trace text,
    next_attempt int, failures_in_a_row int, degraded_by text, delay float8, its_retries int, expected_in float8,
    waits_as text, the_awaited uuid[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t teei_jobs_ticket;
BEGIN
    SELECT * INTO t FROM teei_jobs_ticket
    WHERE run_id = the_run AND fence = the_fence AND (cut_off OR coalesce(deadline > clock_timestamp(), true))
    FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    INSERT INTO teei_jobs_attempt (
        run_id, fence, number, worker, task_id, due_at, started_at, deadline, ended_at, outcome, reason, traceback
    ) VALUES (
        the_run, t.fence, t.attempt, t.worker, t.task_id, greatest(t.due_at, t.slot), t.claimed_at, t.deadline,
        clock_timestamp(), attempt_outcome, why, trace
    );
    UPDATE teei_jobs_ticket SET
        fence = fence + 1, attempt = next_attempt, strikes = failures_in_a_row, degraded = degraded_by,
        due_at = coalesce(clock_timestamp() + delay * interval '1 s', due_at)
            + CASE WHEN waits_as = '' THEN '0' ELSE teei_jobs_head_start_v1(t) END,
        urgent = delay IS NULL, waiting = waits_as,
        retries = coalesce(its_retries, retries), sent_at = clock_timestamp() + expected_in * interval '1 s',
        claimed_at = NULL, lease_until = NULL, deadline = NULL, seat = NULL, grouped = false,
        -- It may be what spoilt its group, so from now on it goes alone.
        kin = CASE WHEN attempt_outcome NOT IN ('failed', 'undispatched', 'lost', 'timed_out') THEN kin END
    WHERE run_id = the_run;
    IF waits_as = 'children' THEN
        UPDATE teei_jobs_child SET awaited = false WHERE parent_id = the_run AND awaited;
        UPDATE teei_jobs_child SET awaited = true WHERE run_id = ANY(the_awaited);
        PERFORM teei_jobs_await_v1(the_run);
    END IF;
    RETURN true;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off;
