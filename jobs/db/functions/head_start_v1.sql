-- How long a flow that was started by a call is kept for its caller, once it can go on. After that a worker may have it.
CREATE FUNCTION teei_jobs_head_start_v1(t teei_jobs_ticket) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
SELECT CASE WHEN t.origin = 'manual' AND t.task_id = '' THEN interval '2 s' ELSE interval '0' END
$$;
