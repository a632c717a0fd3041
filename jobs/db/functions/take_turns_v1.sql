-- A part of admit_v1.sql, which has locked the lane: marks as sent one run for each partition whose turn it is, up to
-- `room`, and stops at a turn that comes after the `rival` run, which has no partition.
--
-- When a partition's turn comes, all its turns are deleted, and only then are its runs read. It gets one new turn for
-- each stream in which it has any: at the back of the line, or for when its next run is due or its rate allows. So no
-- run is left without a turn, and a partition that must wait costs nothing until then. One whose seats are all taken
-- keeps its place: there are no more of those than runs in flight.
CREATE FUNCTION teei_jobs_take_turns_v1(
    the_lane text, terms jsonb, streams text[], priorities int[], room int, rival_priority int, rival_at timestamptz,
    now timestamptz, lately timestamptz, INOUT shares int[], OUT chosen uuid[]
) LANGUAGE plpgsql AS $$
DECLARE
    seats int := terms ->> 'seats_each';
    -- A turn that goes to the back is beyond this, until a run is chosen.
    horizon timestamptz := clock_timestamp();
    seen_at timestamptz[] := array_fill('-infinity'::timestamptz, ARRAY[cardinality(streams)]);
    seen_id bigint[] := array_fill(0, ARRAY[cardinality(streams)]);
    in_vain int := 0;
    turn record;
    best record;
    its_streams text[];
    its_times timestamptz[];
    in_flight int;
    promised int;
    tokens bigint;
    opening timestamptz;
    place int;
BEGIN
    chosen := '{}';
    WHILE cardinality(chosen) < room AND in_vain < 1000 LOOP
        SELECT u.*, s.place INTO turn
        FROM unnest(streams, priorities, shares, seen_at, seen_id) WITH ORDINALITY s (stream, priority, share, at, id, place),
            LATERAL (
                SELECT * FROM teei_jobs_turn WHERE stream = s.stream AND (at, id) > (s.at, s.id) AND at <= horizon
                ORDER BY at, id LIMIT 1
            ) u
        WHERE coalesce(s.share > 0, true) AND coalesce((-s.priority, u.at) < (-rival_priority, rival_at), true)
        ORDER BY s.priority DESC, u.at, u.id LIMIT 1;
        EXIT WHEN NOT FOUND;
        seen_at[turn.place] := turn.at;
        seen_id[turn.place] := turn.id;

        -- A message keeps a partition's only seat for as long as it is out, so that the next run cannot pass it.
        IF terms ?| '{seats_each,rate_each}' THEN
            SELECT count(DISTINCT CASE WHEN grouped THEN task_id ELSE run_id::text END),  -- A batch has one.
                count(*) FILTER (WHERE started_at IS NULL)
            INTO in_flight, promised FROM teei_jobs_ticket
            WHERE lane = the_lane AND partition = turn.partition AND partition <> ''
                AND (sent_at IS NOT NULL OR claimed_at IS NOT NULL)
                AND (claimed_at IS NOT NULL OR sent_at > lately OR send_error = '' AND seats = 1);
            CONTINUE WHEN in_flight >= seats AND NOT EXISTS (
                SELECT FROM teei_jobs_turn
                WHERE lane = the_lane AND partition = turn.partition AND stream || '' = turn.stream AND id <> turn.id
            );
            SELECT a.free - promised, CASE WHEN a.free <= 0 THEN a.opens_at END INTO tokens, opening
            FROM teei_jobs_allowance_v1(the_lane, turn.partition, terms -> 'rate_each', horizon) a;
        END IF;

        WITH had AS (
            DELETE FROM teei_jobs_turn WHERE lane = the_lane AND partition = turn.partition RETURNING stream, at
        )
        SELECT array_agg(stream), array_agg(at) INTO its_streams, its_times
        FROM (SELECT stream, min(at) AS at FROM had GROUP BY stream) firsts;

        -- With one seat, a run that has not started waits for any earlier one, of whichever job or queue.
        SELECT run_id, stream, obstacle INTO best FROM (
            SELECT t.run_id, t.stream, t.priority, t.due_at, s.obstacle, t.started_at IS NULL AS is_new,
                row_number() OVER (PARTITION BY t.started_at IS NULL ORDER BY t.priority DESC, t.due_at, t.run_id) AS n
            FROM unnest(its_streams) its (stream), LATERAL (
                SELECT * FROM teei_jobs_ticket WHERE stream = its.stream AND partition = turn.partition AND partition <> ''
                ORDER BY due_at, run_id LIMIT 1
            ) t, teei_jobs_state_v1(t, horizon) s
            WHERE t.due_at <= horizon AND coalesce(s.obstacle NOT IN ('group paused', 'job paused'), true)
        ) heads
        WHERE coalesce(in_flight < seats, true)
            AND stream = ANY(streams) AND coalesce(shares[array_position(streams, stream)] > 0, true)
            AND (NOT is_new OR coalesce(tokens > 0, true) AND (n = 1 OR seats IS DISTINCT FROM 1))
        ORDER BY priority DESC, due_at, run_id LIMIT 1;

        IF FOUND THEN
            UPDATE teei_jobs_ticket SET
                parked = best.obstacle IS NOT NULL, sends = sends + (best.obstacle IS NULL)::int,
                sent_at = CASE WHEN best.obstacle IS NULL THEN now END
            WHERE run_id = (
                -- Told that it has a stream, a plan made while few had would read the whole index of streams.
                SELECT run_id FROM teei_jobs_ticket WHERE run_id = best.run_id AND coalesce(stream, '') = best.stream
                FOR NO KEY UPDATE SKIP LOCKED
            );
        END IF;
        place := CASE WHEN FOUND THEN array_position(streams, best.stream) END;

        INSERT INTO teei_jobs_turn (lane, partition, stream, rate, at)
        SELECT the_lane, turn.partition, its.stream, CASE WHEN opening IS NOT NULL THEN terms ->> 'rate_each' END, greatest(
            t.due_at, CASE WHEN t.started_at IS NULL THEN opening END,
            CASE WHEN place IS NOT NULL OR its.stream = ANY(streams) THEN clock_timestamp() ELSE its.at END
        ) FROM unnest(its_streams, its_times) its (stream, at), LATERAL (
            SELECT * FROM teei_jobs_ticket WHERE stream = its.stream AND partition = turn.partition AND partition <> ''
            ORDER BY due_at, run_id LIMIT 1
        ) t;

        IF place IS NOT NULL THEN
            horizon := clock_timestamp();
        END IF;
        IF place IS NULL OR best.obstacle IS NOT NULL THEN
            in_vain := in_vain + 1;
        ELSE
            chosen := chosen || best.run_id;
            shares[place] := shares[place] - 1;
        END IF;
    END LOOP;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET enable_incremental_sort = off SET jit = off;
