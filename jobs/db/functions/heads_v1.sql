-- The earliest run of each stream that starts with `prefix`: one index probe for each, however many runs wait.
--
-- A caller that has just looked at its bookmarks gives their `starts`, and is spared the entries of ended runs.
CREATE FUNCTION teei_jobs_heads_v1(prefix text, starts jsonb DEFAULT NULL) RETURNS SETOF teei_jobs_ticket
LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    head teei_jobs_ticket;
BEGIN
    IF starts IS NOT NULL THEN
        RETURN QUERY SELECT t.* FROM jsonb_each_text(starts) s, LATERAL (
            SELECT * FROM teei_jobs_ticket WHERE stream = s.key AND due_at >= s.value::timestamptz ORDER BY due_at LIMIT 1
        ) t WHERE starts_with(s.key, prefix);
        RETURN;
    END IF;
    SELECT * INTO head FROM teei_jobs_ticket WHERE stream >= prefix ORDER BY stream, due_at LIMIT 1;
    WHILE starts_with(head.stream, prefix) LOOP
        RETURN NEXT head;
        SELECT * INTO head FROM teei_jobs_ticket WHERE stream > head.stream ORDER BY stream, due_at LIMIT 1;
    END LOOP;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off;
