-- Stores keys, under the job's first name. Returns the digests that were new, in hex, with spaces between.
--
-- They go in a fixed order, so that two batches with keys in common wait for each other instead of deadlocking.
CREATE FUNCTION teei_jobs_take_keys_v1(the_run uuid, the_job text, digests uuid[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    root text := coalesce((SELECT a.root FROM teei_jobs_alias a WHERE name = the_job), the_job);
    fresh text;
BEGIN
    -- In a batch they are mostly all new, or else mostly all old. ON CONFLICT would look for each before it stores it.
    IF cardinality(digests) > 20 THEN
        BEGIN
            INSERT INTO teei_jobs_key (job, digest, run_id, created_at)
            SELECT root, digest, the_run, statement_timestamp() FROM unnest(digests) AS digest ORDER BY digest;
            RETURN replace(array_to_string(digests, ' '), '-', '');
        EXCEPTION WHEN unique_violation THEN
            NULL;
        END;
    END IF;
    WITH taken AS (
        INSERT INTO teei_jobs_key (job, digest, run_id, created_at)
        SELECT root, digest, the_run, statement_timestamp() FROM unnest(digests) AS digest ORDER BY digest
        ON CONFLICT DO NOTHING RETURNING digest
    )
    SELECT replace(string_agg(digest::text, ' '), '-', '') INTO fresh FROM taken;
    RETURN coalesce(fresh, '');
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off;
