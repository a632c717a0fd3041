import os
import sys
import threading

import psycopg
import sqlalchemy
from dbos import DBOS, SQLAlchemyDatasource

URL = os.environ["DATABASE_URL"]
WRITE = sqlalchemy.text("INSERT INTO club_note (text, attempt, pid) VALUES (:text, 0, 0)")


def main(action, count=0):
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

    DBOS.listen_queues([] if action == "fill" else ["small"])
    DBOS.launch()
    if action == "work":
        threading.Event().wait()
    DBOS.register_queue("small", worker_concurrency=16, polling_interval_sec=0.02)
    for n in range(int(count)):
        DBOS.enqueue_workflow("small", small, str(n))
    DBOS.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])
