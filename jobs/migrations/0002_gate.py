"""What only PostgreSQL can say. On another database the tables exist, and jobs refuse to run."""

from typing import Any

from django.db import migrations

# A fenced transaction inserts its deadline into the gate. The trigger is deferred, so it runs as part of COMMIT.
CREATE = """
CREATE UNLOGGED TABLE teei_jobs_gate (deadline timestamptz);

CREATE FUNCTION teei_jobs_pass_gate() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF clock_timestamp() >= NEW.deadline THEN
        RAISE EXCEPTION 'This attempt passed its time limit at %, and may commit nothing more.', NEW.deadline;
    END IF;
    DELETE FROM teei_jobs_gate WHERE ctid = NEW.ctid;
    RETURN NULL;
END $$ SET enable_seqscan = off SET search_path FROM CURRENT;

CREATE CONSTRAINT TRIGGER teei_jobs_deadline AFTER INSERT ON teei_jobs_gate
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION teei_jobs_pass_gate();

-- Room on each page lets an outcome or a renewal stay beside the old row version, and touch no index.
ALTER TABLE teei_jobs_run SET (fillfactor = 80);
ALTER TABLE teei_jobs_marker SET (fillfactor = 50);
-- Every row here dies young, so vacuum goes by count and not by a share of a backlog.
ALTER TABLE teei_jobs_ticket SET (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0
);
"""

DROP = "DROP TABLE teei_jobs_gate; DROP FUNCTION teei_jobs_pass_gate();"


def on_postgresql(sql: str) -> Any:
    def run(apps: Any, schema_editor: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            schema_editor.execute(sql, params=None)

    return run


class Migration(migrations.Migration):
    dependencies = [("teei_jobs", "0001_initial")]
    operations = [migrations.RunPython(on_postgresql(CREATE), on_postgresql(DROP))]
