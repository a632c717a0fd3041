-- The id of this transaction, for the generated column `writer`. PostgreSQL computes such a column again whenever a
-- statement assigns to a column that it mentions, so the argument only serves to mention those.
--
-- It is not immutable, but a generated column must say so. That does no harm, as the value is only ever stored. A trigger
-- would lock each row once more, and a default would miss updates.
CREATE FUNCTION teei_jobs_writer_v1(mentioned int) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN pg_current_xact_id()::text::bigint;
END $$;
