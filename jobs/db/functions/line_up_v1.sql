-- Whenever a run of a partition comes to be unsent, the same transaction gives that partition a turn. It only adds a
-- row, so no caller waits for another or for admission, and whoever can see the run can see a turn for it.
CREATE FUNCTION teei_jobs_line_up_v1() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO teei_jobs_turn (lane, partition, stream, at) VALUES (
        NEW.lane, NEW.partition, NEW.stream,
        -- A run that was lost, or whose message came back, has had its wait.
        CASE WHEN TG_OP = 'UPDATE' THEN NEW.due_at ELSE greatest(NEW.due_at, statement_timestamp()) END
    );
    RETURN NULL;
END $$ SET search_path FROM CURRENT;

CREATE TRIGGER teei_jobs_line_up AFTER INSERT OR UPDATE ON teei_jobs_ticket FOR EACH ROW
WHEN (NEW.partition <> '' AND NEW.lane <> '' AND NEW.stream IS NOT NULL)
EXECUTE FUNCTION teei_jobs_line_up_v1();
