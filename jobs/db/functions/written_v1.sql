-- The entries of a kind, as earliest_v1.sql defines them, in the rows that a bookmark's snapshot could not see. Each such
-- row is returned, if only as nulls, up to `most` of them.
CREATE FUNCTION teei_jobs_written_v1(kind text, bookmark jsonb, most int) RETURNS TABLE (name text, at timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- Ranges of transactions: each that was open then and is not now, and all that began later.
    ended bigint[] := ARRAY(
        SELECT id::bigint FROM jsonb_array_elements_text(bookmark -> 'open') id
        EXCEPT SELECT id::text::bigint FROM pg_snapshot_xip(pg_current_snapshot()) id
    );
    lows bigint[] := ended || (bookmark ->> 'next')::bigint;
    highs bigint[] := ended || 9223372036854775807;
BEGIN
    IF kind = 'cursors' THEN
        RETURN QUERY SELECT '', c.wake_at FROM unnest(lows, highs) r (low, high), LATERAL (
            SELECT wake_at FROM teei_jobs_cursor WHERE writer BETWEEN low AND high LIMIT most
        ) c LIMIT most;
        RETURN;
    END IF;
    RETURN QUERY
    SELECT CASE kind
        WHEN 'streams' THEN t.stream
        WHEN 'parked' THEN CASE WHEN t.parked THEN t.cursor_id::text END
        WHEN 'queues' THEN t.queue
        WHEN 'leases' THEN date_trunc('second', t.claimed_at)::text
        ELSE ''
    END, CASE kind
        WHEN 'queues' THEN t.sent_at
        WHEN 'leases' THEN t.lease_until
        WHEN 'late' THEN t.late_at
        WHEN 'unanswered' THEN t.answer_by
        ELSE t.due_at
    END
    FROM unnest(lows, highs) r (low, high), unnest(CASE kind
        WHEN 'leases' THEN '{claimed}'
        WHEN 'queues' THEN '{sent}'
        WHEN 'unanswered' THEN '{sent}'
        WHEN 'late' THEN '{unsent,sent}'
        ELSE '{unsent}'::text[]
    END) stage, LATERAL (
        SELECT * FROM teei_jobs_ticket
        WHERE CASE WHEN claimed_at IS NOT NULL THEN 'claimed' WHEN sent_at IS NOT NULL THEN 'sent' ELSE 'unsent' END = stage
            AND writer BETWEEN low AND high
        LIMIT most
    ) t LIMIT most;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off;
