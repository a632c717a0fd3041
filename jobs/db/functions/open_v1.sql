-- Stores runs and their tickets, and returns their ids. A run with a key is stored only if the key is new, and a scheduled
-- one only if its slot has no run.
CREATE FUNCTION teei_jobs_open_v1(runs json) RETURNS SETOF uuid LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    WITH new AS (
        SELECT *, coalesce(slot, statement_timestamp() + delay * interval '1 s') AS nominal
        FROM json_to_recordset(runs) AS new (
            id uuid, job text, cursor_id bigint, parent_id uuid, origin text, slot timestamptz, zone text, key text,
            digest uuid, arguments text, options jsonb, context text, queue text, lane text, "group" text, deployment text,
            exclusive boolean, due_at timestamptz, delay float8, max_late float8, grace float8, taken boolean,
            urgent boolean, parked boolean, partition text, priority smallint, debounce uuid, kin uuid
        )
    ), keyed AS (
        INSERT INTO teei_jobs_key (job, digest, run_id, created_at)
        SELECT coalesce((SELECT root FROM teei_jobs_alias WHERE name = new.job), job), digest, id, statement_timestamp()
        FROM new WHERE digest IS NOT NULL
        ON CONFLICT DO NOTHING RETURNING run_id
    ), opened AS (
        INSERT INTO teei_jobs_run (
            id, job, cursor_id, parent_id, origin, slot, zone, key, arguments, options, context, partition, priority,
            created_at
        )
        SELECT id, job, cursor_id, parent_id, origin, nominal, zone, key, arguments, options, context, partition, priority,
            statement_timestamp()
        FROM new WHERE digest IS NULL OR id IN (TABLE keyed)
        ON CONFLICT DO NOTHING RETURNING id
    )
    INSERT INTO teei_jobs_ticket (
        run_id, job, cursor_id, origin, slot, queue, lane, "group", deployment, exclusive, urgent, parked,
        partition, priority, debounce, kin, due_at, late_at, answer_by, sent_at
    )
    SELECT id, job, cursor_id, origin, nominal, queue, lane, "group", deployment, exclusive, urgent, parked,
        partition, priority, debounce, kin, coalesce(due_at, nominal), nominal + max_late * interval '1 s',
        greatest(due_at, nominal, statement_timestamp()) + grace * interval '1 s',
        CASE WHEN taken THEN statement_timestamp() END
    FROM new JOIN opened USING (id)
    RETURNING run_id;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off;
