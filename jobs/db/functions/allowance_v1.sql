-- How many more runs a `rate` of [starts, seconds] lets start, and when the oldest that it counts will stop counting.
-- Two probes of an index, however high the rate. The first is null if there is no rate.
CREATE FUNCTION teei_jobs_allowance_v1(the_lane text, the_partition text, rate jsonb, moment timestamptz)
RETURNS TABLE (free bigint, opens_at timestamptz) LANGUAGE sql STABLE AS $$
SELECT (rate ->> 0)::bigint - coalesce(newest.number - oldest.number + 1, 0), oldest.at + span
FROM (SELECT (rate ->> 1)::float8 * interval '1 s') length (span) LEFT JOIN LATERAL (
    SELECT at, number FROM teei_jobs_start WHERE lane = the_lane AND partition = the_partition AND at > moment - span
    ORDER BY at LIMIT 1
) oldest ON true LEFT JOIN LATERAL (
    SELECT number FROM teei_jobs_start WHERE lane = the_lane AND partition = the_partition AND at >= oldest.at
    ORDER BY at DESC LIMIT 1
) newest ON true
$$;
