-- Brings a summary and its setbacks up to date with one run that has ended or, given none, with all that matter.
--
-- Runs count in the order of their slots, so the result is the same in whatever order they end, and however often.
-- A run that is being retried keeps its setback until it ends again.
CREATE FUNCTION teei_jobs_summarise_v1(the_subject text, the_run uuid DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    m teei_jobs_marker;
    the_cursor bigint := substring(the_subject FROM '^cursor:(\d+)$');
    the_job text := substring(the_subject FROM '^job:(.*)$');
    afresh boolean;
    names text[];
    ids uuid[] := ARRAY[the_run];
    ended record;
    gone int;
    added int;
BEGIN
    SELECT * INTO m FROM teei_jobs_marker WHERE subject = the_subject FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- Release 1 moves a summary and lists no setbacks.
    afresh := the_run IS NULL OR m.listed IS DISTINCT FROM m.failures OR m.degraded_since IS NOT NULL
        AND NOT EXISTS (SELECT FROM teei_jobs_setback WHERE subject = the_subject AND NOT failed);

    IF afresh AND the_job IS NULL THEN
        ids := ids || ARRAY(
            SELECT id FROM teei_jobs_run
            WHERE cursor_id = the_cursor AND origin = 'schedule'
                AND slot BETWEEN coalesce(m.last_success_slot, '-infinity') AND m.last_slot
        );
    ELSIF afresh THEN
        names := the_job || ARRAY(
            SELECT name FROM teei_jobs_alias WHERE root = (SELECT root FROM teei_jobs_alias WHERE name = the_job)
        );
        ids := ids || ARRAY(
            SELECT id FROM teei_jobs_run WHERE job = ANY(names) AND origin = 'enqueue' AND unsettled
            UNION ALL
            SELECT id FROM teei_jobs_run WHERE job = ANY(names) AND origin = 'enqueue'
                AND created_at BETWEEN coalesce(m.last_success_slot, '-infinity') AND m.last_slot
        );
    END IF;
    IF afresh THEN
        ids := ids || ARRAY(SELECT run_id FROM teei_jobs_setback WHERE subject = the_subject);
    END IF;
    IF the_job IS NULL AND array_remove(ids, NULL) = '{}' THEN  -- Its runs were pruned, so the summary is all there is.
        UPDATE teei_jobs_marker SET listed = failures, failed_as = last_outcome, error = last_reason
        WHERE subject = the_subject;
        RETURN;
    END IF;
    -- In a stream of successes, those of the last second have not been noted. They are the neighbours of this run.
    IF the_job IS NOT NULL AND the_run IS NOT NULL THEN
        ids := ids || ARRAY(
            SELECT id FROM (
                SELECT id, outcome FROM teei_jobs_run
                WHERE job = the_job AND origin = 'enqueue'
                    AND created_at >= (SELECT created_at FROM teei_jobs_run WHERE id = the_run)
                ORDER BY created_at LIMIT 100
            ) later WHERE outcome = 'succeeded'
        );
    END IF;

    SELECT max(slot) FILTER (WHERE outcome = 'succeeded') AS success_slot,
        max(ended_at) FILTER (WHERE outcome = 'succeeded') AS success,
        max(slot) FILTER (WHERE outcome IN ('succeeded', 'degraded', 'sent')) AS cleared_slot
    INTO ended FROM teei_jobs_run WHERE id = ANY(ids);
    m.last_success := greatest(m.last_success, ended.success);
    m.last_success_slot := greatest(m.last_success_slot, ended.success_slot);
    m.cleared_slot := greatest(m.cleared_slot, m.last_success_slot, ended.cleared_slot);

    SELECT slot, outcome, reason INTO ended FROM teei_jobs_run
    WHERE id = ANY(ids) AND slot >= m.last_slot AND skip IS NULL AND outcome <> 'cancelled'
    ORDER BY slot DESC, ended_at DESC LIMIT 1;
    IF FOUND THEN
        m.last_slot := ended.slot;
        m.last_outcome := ended.outcome;
        m.last_reason := ended.reason;
    END IF;

    -- Those that were made up for, and those that have since ended well, or been settled, cancelled or pruned.
    -- A plan made while the table was empty takes any index. ORDER BY, and `|| ''` below, leave it only the right one.
    DELETE FROM teei_jobs_setback WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM teei_jobs_setback
        WHERE subject = the_subject AND NOT failed AND slot < m.last_success_slot ORDER BY slot
    ));
    DELETE FROM teei_jobs_setback WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM teei_jobs_setback WHERE subject = the_subject AND failed AND slot < m.cleared_slot
        ORDER BY slot
    ));
    GET DIAGNOSTICS gone = ROW_COUNT;
    WITH outdated AS (
        DELETE FROM teei_jobs_setback s WHERE run_id = ANY(ids) AND subject || '' = the_subject AND coalesce((
            SELECT CASE
                WHEN r.outcome IS NULL THEN false
                WHEN s.failed THEN NOT r.unsettled
                ELSE r.outcome NOT IN ('degraded', 'cancelled', 'skipped')
            END FROM teei_jobs_run r WHERE r.id = s.run_id
        ), s.failed) RETURNING failed
    )
    SELECT gone + count(*) INTO gone FROM outdated WHERE failed;

    WITH new AS (
        INSERT INTO teei_jobs_setback AS s (run_id, subject, failed, slot, since, outcome, reason)
        SELECT id, the_subject, unsettled, slot, coalesce((
            SELECT min(a.ended_at) FROM teei_jobs_attempt a WHERE a.run_id = r.id AND a.outcome = ANY(
                CASE WHEN unsettled THEN '{failed,timed_out,lost,undispatched}' ELSE '{degraded}' END::text[]
            )
        ), ended_at), outcome, reason
        FROM teei_jobs_run r
        WHERE id = ANY(ids) AND skip IS NULL AND CASE
            WHEN unsettled THEN coalesce(slot >= m.cleared_slot, true)
            ELSE outcome = 'degraded' AND coalesce(slot >= m.last_success_slot, true)
        END
        ON CONFLICT (run_id, subject) DO UPDATE SET outcome = excluded.outcome, reason = excluded.reason
        WHERE (s.outcome, s.reason) <> (excluded.outcome, excluded.reason)
        RETURNING failed AND xmax = 0 AS adds
    )
    SELECT count(*) INTO added FROM new WHERE adds;

    m.failures := m.failures - gone + added;
    IF afresh THEN
        SELECT count(*) INTO m.failures FROM teei_jobs_setback WHERE subject = the_subject AND failed;
    END IF;
    SELECT since INTO m.degraded_since FROM teei_jobs_setback
    WHERE subject = the_subject AND NOT failed ORDER BY slot LIMIT 1;
    SELECT since INTO m.failing_since FROM teei_jobs_setback
    WHERE subject = the_subject AND failed ORDER BY slot LIMIT 1;
    SELECT outcome, reason INTO m.failed_as, m.error FROM teei_jobs_setback
    WHERE subject = the_subject AND failed ORDER BY slot DESC LIMIT 1;
    IF NOT FOUND THEN
        m.failures := 0;
    END IF;

    UPDATE teei_jobs_marker SET
        last_slot = m.last_slot, last_outcome = m.last_outcome, last_reason = m.last_reason,
        last_success = m.last_success, last_success_slot = m.last_success_slot, cleared_slot = m.cleared_slot,
        degraded_since = m.degraded_since, failing_since = m.failing_since, failed_as = m.failed_as, error = m.error,
        failures = m.failures, listed = m.failures
    WHERE subject = the_subject;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off SET jit = off;
