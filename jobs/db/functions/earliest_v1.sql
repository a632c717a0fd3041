-- The earliest entry under each name of a kind, as a bookmark for the next call. jobs/db/bookmarks.py says why.
--
--   kind         name                          time
--   streams      a stream                      due_at of its runs
--   parked       a cursor's id                 due_at of one of its parked runs
--   queues       a queue                       sent_at of its messages
--   leases       a second that has claims      lease_until of those
--   late         ''                            late_at
--   unanswered   ''                            answer_by of runs that are sent
--   cursors      ''                            wake_at
--
-- It is STABLE, so all of it sees the one snapshot that the bookmark records.
CREATE FUNCTION teei_jobs_earliest_v1(kind text, bookmark jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- To read more new rows than this costs more than to start from the beginning.
    most constant int := 2000;
    -- After a failover or a crash, a transaction's id may be given out again. A crash that the postmaster outlives shows
    -- only in the statistics, which it resets. And a standby's snapshot does not list the open transactions.
    server jsonb := jsonb_build_array(pg_postmaster_start_time(), stats_reset, pg_is_in_recovery()) FROM pg_stat_bgwriter;
    written int;
    starts jsonb;
    start record;
    at timestamptz;
    earliest jsonb[] := '{}';
BEGIN
    IF bookmark -> 'server' = server THEN
        WITH news AS (SELECT * FROM teei_jobs_written_v1(kind, bookmark, most)), lowest AS (
            SELECT e.name, min(e.at) AS at FROM (
                TABLE news UNION ALL SELECT key, value::timestamptz FROM jsonb_each_text(bookmark -> 'earliest')
            ) e WHERE e.name IS NOT NULL AND e.at IS NOT NULL GROUP BY e.name
        )
        SELECT (SELECT count(*) FROM news), jsonb_object_agg(name, lowest.at) INTO written, starts FROM lowest;
    END IF;

    IF coalesce(written >= most, true) THEN
        CASE kind
        WHEN 'streams' THEN
            SELECT jsonb_object_agg(stream, due_at) INTO starts FROM teei_jobs_heads_v1('');
        WHEN 'parked' THEN
            -- Not min(): that reads every parked run if there were none when the table was last analysed.
            WITH RECURSIVE names (id) AS (
                (SELECT cursor_id FROM teei_jobs_ticket WHERE parked ORDER BY cursor_id LIMIT 1)
                UNION ALL
                SELECT (SELECT cursor_id FROM teei_jobs_ticket WHERE parked AND cursor_id > id ORDER BY cursor_id LIMIT 1)
                FROM names WHERE id IS NOT NULL
            )
            SELECT jsonb_object_agg(id, '-infinity') INTO starts FROM names WHERE id IS NOT NULL;
        WHEN 'queues' THEN
            WITH RECURSIVE oldest AS (
                (SELECT queue, sent_at FROM teei_jobs_ticket WHERE sent_at IS NOT NULL ORDER BY queue, sent_at LIMIT 1)
                UNION ALL
                SELECT next.* FROM oldest, LATERAL (
                    SELECT queue, sent_at FROM teei_jobs_ticket WHERE sent_at IS NOT NULL AND queue > oldest.queue
                    ORDER BY queue, sent_at LIMIT 1
                ) next
            )
            SELECT jsonb_object_agg(queue, sent_at) INTO starts FROM oldest;
        WHEN 'leases' THEN
            SELECT jsonb_object_agg(date_trunc('second', claimed_at)::text, '-infinity') INTO starts
            FROM teei_jobs_ticket WHERE claimed_at IS NOT NULL;
        ELSE
            starts := '{"": "-infinity"}';
        END CASE;
    END IF;

    FOR start IN SELECT key AS name, value::timestamptz AS at FROM jsonb_each_text(starts) LOOP
        CASE kind
        WHEN 'streams' THEN
            at := due_at FROM teei_jobs_ticket WHERE stream = start.name AND due_at >= start.at ORDER BY due_at LIMIT 1;
        WHEN 'parked' THEN
            at := due_at FROM teei_jobs_ticket WHERE cursor_id = start.name::bigint AND parked
                ORDER BY origin = 'backfill', due_at, run_id LIMIT 1;
        WHEN 'queues' THEN
            at := sent_at FROM teei_jobs_ticket WHERE queue = start.name AND sent_at >= start.at ORDER BY sent_at LIMIT 1;
        WHEN 'leases' THEN
            at := min(lease_until) FROM teei_jobs_ticket
                WHERE claimed_at >= start.name::timestamptz AND claimed_at < start.name::timestamptz + interval '1 s';
        WHEN 'late' THEN
            at := late_at FROM teei_jobs_ticket WHERE late_at >= start.at ORDER BY late_at LIMIT 1;
        WHEN 'unanswered' THEN
            at := answer_by FROM teei_jobs_ticket WHERE answer_by >= start.at AND sent_at IS NOT NULL
                ORDER BY answer_by LIMIT 1;
        WHEN 'cursors' THEN
            at := wake_at FROM teei_jobs_cursor WHERE wake_at >= start.at ORDER BY wake_at LIMIT 1;
        END CASE;
        IF at IS NOT NULL THEN
            earliest := earliest || jsonb_build_object('name', start.name, 'at', at);
        END IF;
    END LOOP;

    RETURN jsonb_build_object(
        'earliest', (SELECT coalesce(jsonb_object_agg(e ->> 'name', e -> 'at'), '{}') FROM unnest(earliest) e),
        'server', server,
        'next', pg_snapshot_xmax(pg_current_snapshot()),
        -- A snapshot does not list its own transaction, which may write more.
        'open', ARRAY(
            SELECT pg_snapshot_xip(pg_current_snapshot())
            UNION ALL SELECT own FROM pg_current_xact_id_if_assigned() own WHERE own IS NOT NULL
        )
    );
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off;
