-- Moves the summary that health reads, for a scheduled or enqueued run that has just ended, and had the ticket `t`.
-- It runs under the settings of the function that calls it.
CREATE FUNCTION teei_jobs_note_v1(t teei_jobs_ticket, run_outcome text, why text, completed timestamptz, now timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    the_subject text := CASE t.origin WHEN 'schedule' THEN 'cursor:' || t.cursor_id ELSE 'job:' || t.job END;
    m teei_jobs_marker;
BEGIN
    -- A stream of successes moves it once a second, so that workers do not queue for the row.
    IF t.origin = 'enqueue' AND run_outcome = 'succeeded' THEN
        PERFORM FROM teei_jobs_marker
        WHERE subject = the_subject AND last_outcome = 'succeeded' AND last_success > now - interval '1 s'
            AND failures = 0 AND degraded_since IS NULL;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    INSERT INTO teei_jobs_marker AS was (
        subject, last_outcome, last_reason, last_slot, last_run, last_completed, last_success, last_success_slot,
        last_degraded, last_undispatched, swept_slot
    ) VALUES (
        the_subject, run_outcome, why, t.slot, t.started_at, completed,
        CASE WHEN run_outcome = 'succeeded' THEN now END, CASE WHEN run_outcome = 'succeeded' THEN t.slot END,
        CASE WHEN run_outcome = 'degraded' THEN now END, CASE WHEN run_outcome = 'undispatched' THEN now END,
        CASE WHEN t.origin = 'schedule' AND NOT EXISTS (
            SELECT FROM teei_jobs_sweep WHERE run_id = t.run_id AND left_over > 0
        ) THEN t.slot END
    ) ON CONFLICT (subject) DO UPDATE SET
        last_outcome = CASE WHEN was.last_slot > t.slot THEN was.last_outcome ELSE run_outcome END,
        last_reason = CASE WHEN was.last_slot > t.slot THEN was.last_reason ELSE why END,
        last_slot = greatest(was.last_slot, excluded.last_slot),
        swept_slot = CASE WHEN was.last_slot > t.slot THEN was.swept_slot ELSE excluded.swept_slot END,
        last_run = greatest(was.last_run, excluded.last_run),
        last_completed = greatest(was.last_completed, excluded.last_completed),
        last_success = greatest(was.last_success, excluded.last_success),
        last_success_slot = greatest(was.last_success_slot, excluded.last_success_slot),
        last_degraded = greatest(was.last_degraded, excluded.last_degraded),
        last_undispatched = greatest(was.last_undispatched, excluded.last_undispatched)
    RETURNING * INTO m;
    IF run_outcome <> 'succeeded' OR m.failures > 0 OR m.listed IS DISTINCT FROM 0 OR m.degraded_since IS NOT NULL THEN
        PERFORM teei_jobs_summarise_v1(the_subject, t.run_id);
    END IF;
END $$;
