-- Whether the attempt still holds its run. If so, it does until the transaction ends.
--
-- The lock holds off whatever would raise the fence, and the tag lets the owner end the transaction if the process
-- freezes. A row in the gate queues the trigger that checks the deadline, at COMMIT itself. A run that has borrowed
-- its caller's transaction does neither: the caller may be another attempt, whose tag must stay.
--
-- A run that is being stopped still holds it for what is in flight, but not for work that `is_new`.
CREATE FUNCTION teei_jobs_fence_v1(the_run uuid, the_fence int, checks_deadline boolean, is_new boolean DEFAULT false)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    its_deadline timestamptz;
    tag text;
BEGIN
    SELECT deadline INTO its_deadline FROM teei_jobs_ticket
    WHERE run_id = the_run AND fence = the_fence AND coalesce(deadline > clock_timestamp(), true)
        AND NOT (is_new AND EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = the_run))
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF checks_deadline THEN
        tag := set_config('application_name', 'teei:' || replace(the_run::text, '-', '') || ':' || the_fence, true);
        INSERT INTO teei_jobs_gate VALUES (its_deadline);
    END IF;
    RETURN true;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off;
