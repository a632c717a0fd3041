-- Records, in its own transaction, that a portion of a sweep is dealt with. Returns the digests that were new.
--
-- Without keys it returns ''. A portion that has left the sweep's queryset is not `present`, and gives null.
CREATE FUNCTION teei_jobs_step_v1(
    the_run uuid, the_fence int, the_job text, the_sweep bigint, the_number bigint, its_rows text, size int,
    digests uuid[], tried_before boolean, present boolean
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    fresh text := '';
    new int := size;
BEGIN
    IF tried_before THEN
        DELETE FROM teei_jobs_badrow
        WHERE sweep_id = the_sweep AND "row" = ANY(ARRAY(SELECT json_array_elements_text(its_rows::json)));
    END IF;
    IF NOT present THEN
        RETURN NULL;
    END IF;
    IF digests IS NOT NULL THEN
        fresh := teei_jobs_take_keys_v1(the_run, the_job, digests);
        new := (length(fresh) + 1) / 33;
    END IF;
    INSERT INTO teei_jobs_step (sweep_id, fence, number, rows, done, already_done)
    VALUES (the_sweep, the_fence, the_number, its_rows, new, size - new);
    RETURN fresh;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off;
