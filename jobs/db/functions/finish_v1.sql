-- Ends a run, whether it is running or waiting. False if its fence has moved, and nothing was stored.
--
-- Deleting the ticket frees its seat and its turn. Past the deadline, only an attempt that was cut off is accepted.
-- A run that is being stopped does not succeed or fail: its attempt is refused too, and lets go of it instead.
-- But what became of an at-most-once attempt is kept, since it cannot be made again.
CREATE FUNCTION teei_jobs_finish_v1(
    the_run uuid, the_fence int, run_outcome text, why text, skipped_as text DEFAULT NULL,
    attempt_outcome text DEFAULT NULL, cut_off boolean DEFAULT false, trace text DEFAULT '', result text DEFAULT NULL
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t teei_jobs_ticket;
    now timestamptz;
    bad boolean := skipped_as IS NULL AND run_outcome IN ('failed', 'uncertain', 'undispatched');
    completed timestamptz;
    the_subject text;
    waiter uuid;
BEGIN
    DELETE FROM teei_jobs_ticket
    WHERE run_id = the_run AND fence = the_fence AND (cut_off OR coalesce(deadline > clock_timestamp(), true))
        AND (claimed_at IS NULL OR at_most_once OR run_outcome IN ('cancelled', 'uncertain')
            OR NOT EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = the_run))
    RETURNING * INTO t;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    now := clock_timestamp();  -- The lock may have waited for an effect to commit, which is part of the attempt.

    IF t.claimed_at IS NOT NULL THEN
        completed := CASE WHEN attempt_outcome IN ('succeeded', 'degraded', 'failed') THEN now END;
        INSERT INTO teei_jobs_attempt (
            run_id, fence, number, worker, task_id, due_at, started_at, deadline, ended_at, outcome, reason, traceback
        ) VALUES (
            the_run, t.fence, t.attempt, t.worker, t.task_id, greatest(t.due_at, t.slot), t.claimed_at, t.deadline,
            now, attempt_outcome, why, trace
        );
    END IF;

    -- No later slot makes up for an enqueued run, or a one-off's, that no worker took in time.
    IF skipped_as IN ('late', 'unanswered') THEN
        bad := t.origin = 'enqueue'
            OR t.origin = 'schedule' AND EXISTS (SELECT FROM teei_jobs_cursor WHERE id = t.cursor_id AND one_off);
    END IF;

    UPDATE teei_jobs_run SET
        outcome = run_outcome, reason = why, result_json = result, unsettled = bad, fence = t.fence + 1,
        skip = skipped_as, until = CASE WHEN skipped_as IS NOT NULL THEN slot END,
        started_at = coalesce(started_at, t.started_at), completed_at = completed, ended_at = now,
        last_attempt = t.attempt - (t.claimed_at IS NULL AND t.waiting = '')::int
    WHERE id = the_run;

    SELECT run_id INTO waiter FROM teei_jobs_ticket WHERE waits_for = the_run FOR NO KEY UPDATE;
    IF FOUND THEN
        PERFORM teei_jobs_await_v1(waiter, the_run);
    END IF;
    IF t.exclusive THEN
        PERFORM teei_jobs_wake_v1(t.cursor_id);
    END IF;
    IF t.debounce IS NOT NULL THEN
        UPDATE teei_jobs_ticket SET parked = false
        WHERE run_id = (SELECT run_id FROM teei_jobs_ticket WHERE debounce = t.debounce AND parked FOR NO KEY UPDATE SKIP LOCKED);
    END IF;

    -- The summary that health reads. A skip, a cancel, a backfill and a manual run prove nothing.
    the_subject := CASE t.origin WHEN 'schedule' THEN 'cursor:' || t.cursor_id WHEN 'enqueue' THEN 'job:' || t.job END;
    IF the_subject IS NULL THEN
        RETURN true;
    END IF;
    IF skipped_as IS NOT NULL OR run_outcome = 'cancelled' THEN
        IF EXISTS (SELECT FROM teei_jobs_setback WHERE run_id = the_run AND failed) THEN  -- It was being retried.
            PERFORM teei_jobs_summarise_v1(the_subject, the_run);
        END IF;
        RETURN true;
    END IF;
    PERFORM teei_jobs_note_v1(t, run_outcome, why, completed, now);
    RETURN true;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off;
