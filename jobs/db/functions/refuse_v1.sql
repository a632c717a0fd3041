-- Release 1 knows no flows. It would do their steps again, and prune by age the children that a parent still needs.
-- Nor does it know rates, partitions, or that a debounced run waits for the one before.
--
-- Its claim is the one that leaves `renewed_at` alone. It takes this error for a seat that was gone, and puts the run
-- back for another worker.
CREATE FUNCTION teei_jobs_refuse_v1() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.waiting <> '' OR NEW.partition <> '' OR NEW.debounce IS NOT NULL
        OR EXISTS (SELECT FROM teei_jobs_start WHERE lane = NEW.lane AND partition = '')
        OR EXISTS (SELECT FROM teei_jobs_flowstep WHERE run_id = NEW.run_id)
        OR EXISTS (SELECT FROM teei_jobs_child WHERE run_id = NEW.run_id)
        OR EXISTS (SELECT FROM teei_jobs_child WHERE parent_id = NEW.run_id)
        OR EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = NEW.run_id)
        OR NEW.job = 'jobs.retention.prune' AND (EXISTS (SELECT FROM teei_jobs_child) OR EXISTS (SELECT FROM teei_jobs_flowstep)
            OR EXISTS (SELECT FROM teei_jobs_runprogress))
    THEN
        RAISE check_violation USING MESSAGE = format('Run %s needs a worker with a later release of teei.', NEW.run_id);
    END IF;
    RETURN NULL;
END $$ SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off;

CREATE TRIGGER teei_jobs_refuse AFTER UPDATE OF claimed_at ON teei_jobs_ticket FOR EACH ROW
WHEN (NEW.claimed_at IS NOT NULL AND NEW.renewed_at IS NOT DISTINCT FROM OLD.renewed_at)
EXECUTE FUNCTION teei_jobs_refuse_v1();
