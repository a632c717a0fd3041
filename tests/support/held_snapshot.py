"""A snapshot that is held open, as by pg_dump, while runs pass through; and what each look then costs in buffers."""

from contextlib import contextmanager
from functools import partial
from uuid import uuid4

import psycopg
from django.db import connection, transaction

from teei.jobs.delivery.dispatcher import Dispatcher
from teei.jobs.lookout.challenges import Challenges
from tests.support import driver

BUFFERS = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::int AS count FROM pg_class WHERE relname LIKE 'teei%%'"

# The writes of a run's life, for many at once: it is opened, parked, woken, sent, claimed and ended.
LIVES = """
INSERT INTO teei_jobs_ticket (
    run_id, job, cursor_id, origin, slot, queue, lane, "group", deployment, exclusive,
    due_at, late_at, answer_by, parked
) SELECT gen_random_uuid(), %(job)s, -1, 'enqueue', at, 'celery', '', 'default', '', false, at,
    at + interval '1 h', at + interval '1 h', n %% 10 = 0
FROM generate_series(1, %(count)s) n, LATERAL (SELECT clock_timestamp() + n * interval '0' AS at) now;
UPDATE teei_jobs_ticket SET sent_at = clock_timestamp(), parked = false WHERE cursor_id = -1;
UPDATE teei_jobs_ticket SET sent_at = NULL, late_at = NULL, answer_by = NULL, claimed_at = clock_timestamp(),
    lease_until = clock_timestamp() + interval '10 s' WHERE cursor_id = -1;
DELETE FROM teei_jobs_ticket WHERE cursor_id = -1
"""
FIRE = "UPDATE teei_jobs_cursor SET wake_at = wake_at + interval '1 ms'"


def another_session():
    ours = connection.get_connection_params()
    same = {name: ours[name] for name in ("host", "port", "dbname", "user", "password")}
    return psycopg.connect(**same, cursor_factory=psycopg.ClientCursor)


@contextmanager
def held_snapshot():
    with another_session() as dump:
        dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        dump.execute("SELECT count(*) FROM teei_jobs_ticket")
        yield


def pass_through(task, runs):
    driver.sql(LIVES, job=task.name, count=runs)


def fire_every_cursor(times):
    driver.sql(";".join([FIRE] * times))


def buffers(work):
    with transaction.atomic():  # The counters are reset between transactions.
        before = driver.sql(BUFFERS)[0]["count"]
        work()
        return driver.sql(BUFFERS)[0]["count"] - before


def looks(beat):
    """What is done several times a second, by name. Each remembers what its thread would."""
    dispatcher, now = Dispatcher(), driver.now()
    return {
        "the owner's pass": partial(beat.pass_once, now),
        "sending": dispatcher._send,
        "repairing": dispatcher._repair,
        "a lookout": partial(Challenges(uuid4()).look, 0.5),
    }
