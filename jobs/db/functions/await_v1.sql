-- Points a waiting parent at the last started of the live children that it awaits, or wakes it if there is none.
-- The caller has locked the parent's ticket. `ended` is the child that it pointed at until now, if any.
--
-- So of many children only one at a time has a parent to tell. The lock on that child's ticket puts this and its end
-- in order: either the ticket is gone by now, or its `finish` comes after our commit, and finds the parent.
CREATE FUNCTION teei_jobs_await_v1(the_parent uuid, ended uuid DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    below int := coalesce((SELECT number FROM teei_jobs_child WHERE run_id = ended), 2147483647);
    child uuid;
BEGIN
    FOR child IN
        SELECT run_id FROM teei_jobs_child WHERE parent_id = the_parent AND number < below AND awaited
        ORDER BY number DESC
    LOOP
        PERFORM FROM teei_jobs_ticket WHERE run_id = child FOR KEY SHARE;
        IF FOUND THEN
            UPDATE teei_jobs_ticket SET waits_for = child WHERE run_id = the_parent;
            RETURN;
        END IF;
    END LOOP;
    UPDATE teei_jobs_ticket t SET
        waits_for = NULL, urgent = true, due_at = least(due_at, clock_timestamp() + teei_jobs_head_start_v1(t))
    WHERE run_id = the_parent;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off;
