-- Chooses the ready runs to send next, marks them as sent, and returns their messages.
-- jobs/delivery/admission.py explains the rules.
--
-- A pool is a set of streams that share their room: a whole lane, if it has seats; or else a job's urgent runs, or its
-- backlog, on one queue. Under a rate, runs that have started before are a pool of their own, as they spend none of it.
-- Within a pool the highest priority goes first, and then the oldest run or turn. No pool gets more than `most`.
CREATE FUNCTION teei_jobs_admit_v1(
    prefix text, limits jsonb, most int, enqueued_only boolean, only_queues text[], not_jobs text[], starts jsonb
) RETURNS TABLE (
    run_id uuid, task_id uuid, job text, queue text, origin text, urgent boolean, late_at timestamptz, retries int,
    sent_at float8, send_error text, options text, context text, arguments text
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    now timestamptz := clock_timestamp();
    -- A run that cannot be sent keeps its room only for a moment: others pass it, but a broken backlog is not drained.
    lately timestamptz := now - interval '2 s';
    -- These hold every run of a stream, so a look at its head is enough, and none need be parked or woken.
    whole_streams constant text[] := '{group paused,job paused}';
    pool record;
    seats int;
    room int;
    look int;
    shares int[];
    chosen uuid[];
    sent uuid[] := '{}';
    blocked int;
BEGIN
    FOR pool IN
        SELECT *, count(*) OVER (PARTITION BY lane, urgent, CASE WHEN NOT urgent THEN queue END) AS rivals
        FROM (
            SELECT h.lane, terms, min(h.queue) AS queue, min(h.job) AS job, bool_and(h.urgent) AS urgent,
                bool_and(h.started_at IS NULL) AS is_new, array_agg(h.queue) AS queues, array_agg(h.job) AS jobs,
                array_agg(h.priority::int) AS priorities, array_agg(h.due_at) AS firsts,
                array_agg(CASE WHEN NOT in_turns THEN h.stream END) AS streams,
                -- An argument's collation would become that of the function's every text, and shut it out of indexes.
                array_agg(CASE WHEN in_turns THEN h.stream COLLATE "default" END) AS streams_in_turns,
                bool_or(in_turns) AS has_turns,
                max(h.priority) AS priority, min(first) AS first,
                max(h.priority) FILTER (WHERE NOT in_turns) AS rival_priority,
                (array_agg(h.due_at ORDER BY h.priority DESC, h.due_at) FILTER (WHERE NOT in_turns))[1] AS rival_at
            FROM teei_jobs_heads_v1(prefix, starts) h, teei_jobs_state_v1(h, now) s, LATERAL (
                SELECT CASE WHEN h.lane <> '' THEN coalesce(limits -> 'lanes' -> h.lane, limits -> 'unknown_lane') END,
                    h.lane <> '' AND h.partition <> ''
            ) its (terms, in_turns), LATERAL (
                SELECT CASE WHEN in_turns THEN (
                    SELECT at FROM teei_jobs_turn WHERE stream = h.stream ORDER BY at LIMIT 1
                ) ELSE h.due_at END OFFSET 0
            ) line (first)
            WHERE h.due_at <= now AND first <= now AND coalesce(s.obstacle <> ALL(whole_streams), true)
                AND (h.origin = 'enqueue' OR NOT enqueued_only) AND h.job <> ALL(not_jobs)
                AND coalesce(h.queue = ANY(only_queues), true)
            GROUP BY h.lane, terms, CASE WHEN terms -> 'seats' IS NULL THEN ARRAY[h.queue, h.job, h.urgent::text] END,
                CASE WHEN terms ? 'rate' THEN h.started_at IS NULL END
        ) pools
        ORDER BY lane, priority DESC, first
    LOOP
        shares := NULL;
        IF pool.lane <> '' THEN
            -- Else two senders would both offer the one free seat.
            PERFORM pg_advisory_xact_lock(hashtext('teei:lane'), hashtext(pool.lane));
        END IF;
        seats := pool.terms ->> 'seats';
        IF seats IS NOT NULL THEN
            -- A seat is taken at the claim, so a run that no worker wants holds none. Its message keeps one for it
            -- for two seconds. One job never has more messages on one queue than there are seats.
            WITH messages AS (
                SELECT job, queue, sends = 1 AND sent_at > lately AS is_new FROM teei_jobs_ticket
                WHERE lane = pool.lane AND lane <> '' AND sent_at IS NOT NULL AND (send_error = '' OR sent_at > lately)
            )
            SELECT seats - (SELECT count(*) FROM messages WHERE is_new)
                    - (SELECT count(*) FROM teei_jobs_ticket WHERE lane = pool.lane AND seat IS NOT NULL),
                ARRAY(
                    SELECT greatest(0, seats - (SELECT count(*) FROM messages WHERE job = s.job AND queue = s.queue))
                    FROM unnest(pool.jobs, pool.queues) s (job, queue)
                )
            INTO room, shares;
        ELSIF pool.urgent THEN
            room := ceil(most::float8 / pool.rivals);
        ELSE
            room := coalesce((limits -> 'windows' -> pool.queue ->> pool.job)::int, 0)
                + ceil(coalesce(limits -> 'floors' -> pool.queue, limits -> 'floor')::float8 / pool.rivals);
            -- Its router has yet to choose, so all its job's queues count. But not enqueued runs, which have windows
            -- of their own, nor for long a queue that no worker consumes, while there are workers elsewhere.
            IF pool.queue = '' THEN
                room := room - count(*) FROM (
                    SELECT FROM teei_jobs_ticket WHERE job = pool.job AND sent_at IS NOT NULL AND origin <> 'enqueue'
                        AND (sent_at > lately
                            OR send_error = '' AND (limits -> 'floors' ? queue OR limits -> 'floors' = '{}'))
                    LIMIT room
                ) messages;
            ELSE
                room := room - count(*) FROM (
                    SELECT FROM teei_jobs_ticket WHERE job = pool.job AND queue = pool.queue
                        AND sent_at > to_timestamp(coalesce((limits -> 'passed' ->> pool.queue)::float8, 0))
                        AND (send_error = '' OR sent_at > lately)
                    LIMIT room
                ) messages;
            END IF;
        END IF;

        -- A rate is spent at the claim too, and a message keeps its share of that for as long.
        IF pool.terms ? 'rate' AND pool.is_new THEN
            room := least(room, a.free - (
                SELECT count(*) FROM teei_jobs_ticket
                WHERE lane = pool.lane AND lane <> '' AND sent_at > lately AND sends = 1 AND started_at IS NULL
            )) FROM teei_jobs_allowance_v1(pool.lane, '', pool.terms -> 'rate', clock_timestamp()) a;
        END IF;

        room := least(room, most);
        IF pool.has_turns AND pool.rival_at IS NOT NULL THEN
            SELECT * INTO shares, chosen FROM teei_jobs_take_turns_v1(
                pool.lane, pool.terms, pool.streams_in_turns, pool.priorities, room, pool.rival_priority, pool.rival_at,
                now, lately, shares
            );
            room := room - cardinality(chosen);
            sent := sent || chosen;
        END IF;

        look := room;
        WHILE room > 0 AND pool.rival_at IS NOT NULL LOOP
            -- A blocked run is parked, out of its stream, so that it is looked at once and not at every call. What a
            -- person started, or is under way, may pass the first in line, and so cannot wait to be woken with it.
            WITH seen AS MATERIALIZED (
                SELECT t.run_id, t.priority, t.due_at, s.obstacle, pooled.place, pooled.share,
                    t.origin <> 'manual' AND NOT (t.exclusive AND t.started_at IS NOT NULL) AS may_park
                FROM unnest(pool.streams, pool.firsts, shares) WITH ORDINALITY pooled (stream, first, share, place), LATERAL (
                    SELECT * FROM teei_jobs_ticket
                    WHERE stream = pooled.stream AND due_at BETWEEN pooled.first AND now AND coalesce(pooled.share > 0, true)
                    ORDER BY due_at LIMIT look FOR NO KEY UPDATE SKIP LOCKED
                ) t, teei_jobs_state_v1(t, now) s
            ), ready AS (
                SELECT run_id, place FROM (
                    SELECT *, row_number() OVER (PARTITION BY place ORDER BY due_at) AS n FROM seen WHERE obstacle IS NULL
                ) numbered
                WHERE coalesce(n <= share, true) ORDER BY priority DESC, due_at, run_id LIMIT room
            ), put_aside AS (
                UPDATE teei_jobs_ticket SET parked = true
                WHERE run_id = ANY(ARRAY(SELECT run_id FROM seen WHERE obstacle <> ALL(whole_streams) AND may_park))
            ), marked AS (
                UPDATE teei_jobs_ticket SET sent_at = now, sends = sends + 1
                WHERE run_id = ANY(ARRAY(SELECT run_id FROM ready))
            )
            SELECT ARRAY(SELECT run_id FROM ready), (SELECT count(obstacle) FROM seen), ARRAY(
                SELECT share - (SELECT count(*) FROM ready WHERE place = s.place)
                FROM unnest(shares) WITH ORDINALITY s (share, place)
            ) INTO chosen, blocked, shares;
            room := room - cardinality(chosen);
            sent := sent || chosen;
            EXIT WHEN blocked = 0 OR look >= 1000;
            look := least(8 * look, 1000);
        END LOOP;

        IF pool.has_turns THEN
            sent := sent || turns.chosen FROM teei_jobs_take_turns_v1(
                pool.lane, pool.terms, pool.streams_in_turns, pool.priorities, room, NULL, NULL, now, lately, shares
            ) turns;
        END IF;
    END LOOP;

    -- A job's worker gets its arguments from the claim, so they are read only where a message needs them.
    RETURN QUERY
    SELECT t.run_id, coalesce(t.message_id, t.run_id), t.job, t.queue, t.origin, t.urgent, t.late_at, t.retries,
        extract(epoch FROM now)::float8, t.send_error, r.options::text, r.context,
        CASE WHEN t.origin <> 'enqueue' THEN r.arguments END
    FROM unnest(sent) WITH ORDINALITY c (id, place),
        LATERAL (SELECT * FROM teei_jobs_ticket WHERE run_id = c.id LIMIT 1) t,
        LATERAL (SELECT * FROM teei_jobs_run WHERE id = c.id LIMIT 1) r
    ORDER BY c.place;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off;
