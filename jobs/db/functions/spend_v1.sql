-- Counts a start against a rate, and forgets those that have lapsed since the last. The lane is locked.
CREATE FUNCTION teei_jobs_spend_v1(the_lane text, the_partition text, rate jsonb, moment timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    span interval := (rate ->> 1)::float8 * interval '1 s';
    -- Health looks a little further back than a rate does.
    kept interval := span + interval '10 s';
    newest teei_jobs_start;
BEGIN
    SELECT * INTO newest FROM teei_jobs_start WHERE lane = the_lane AND partition = the_partition ORDER BY at DESC LIMIT 1;
    DELETE FROM teei_jobs_start
    WHERE lane = the_lane AND partition = the_partition AND at > newest.at - kept AND at <= moment - kept;
    moment := greatest(moment, newest.at + interval '1 us');  -- The clock may have been set back.
    INSERT INTO teei_jobs_start (lane, partition, at, number, until)
    VALUES (the_lane, the_partition, moment, coalesce(newest.number, 0) + 1, moment + kept);
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off;
