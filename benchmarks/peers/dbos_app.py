import os
import sys
import threading

import psycopg
import sqlalchemy
from dbos import DBOS, SQLAlchemyDatasource

URL = os.environ["DATABASE_URL"]
WRITE = sqlalchemy.text("INSERT INTO club_note (text, attempt, pid) VALUES (:text, 0, 0)")


def main(action, count=0, workflow="small"):
    if action == "fill":
        with psycopg.connect(URL) as connection:
            connection.execute("DROP SCHEMA IF EXISTS dbos CASCADE")
    identity = {"name": "bench", "application_version": "1", "executor_id": str(os.getpid())}
    DBOS(config={**identity, "system_database_url": URL, "log_level": "WARNING"})
    source = SQLAlchemyDatasource.create(URL)

    # Like run.once, a transaction step commits its checkpoint with its effect.
    @source.transaction(isolation_level="READ COMMITTED")
    def write(text):
        source.sql_session().execute(WRITE, {"text": text})

    @DBOS.workflow(name="small")
    def small(text):
        write(text)
        return text

    @DBOS.workflow(name="steps")
    def steps(text):
        for step in range(10):
            write(f"{text} {step}")

    @DBOS.workflow(name="fan_out")
    def fan_out(children):
        write("began")
        handles = [DBOS.enqueue_workflow("small", small, str(number)) for number in range(children)]
        assert [handle.get_result(polling_interval_sec=0.02) for handle in handles] == list(map(str, range(children)))
        write("joined")

    DBOS.listen_queues(["small"] if action == "work" else [])
    DBOS.launch()
    if action == "work":
        threading.Event().wait()
    DBOS.register_queue("small", worker_concurrency=16, polling_interval_sec=0.02)
    if action == "fan-out":
        DBOS.enqueue_workflow("small", fan_out, int(count))
    for n in range(int(count) if action == "fill" else 0):
        DBOS.enqueue_workflow("small", {"small": small, "steps": steps}[workflow], str(n))
    DBOS.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])
