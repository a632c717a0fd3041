"""Whether a run costs more with a long history behind it or a worker that has run long."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
from django.utils import timezone

from benchmarks import burst, jobs, work
from benchmarks.rig import Race, megabytes

HISTORY, LONG_RUN = 10_000_000, 100_000

# Runs of the same job that ended over the last week, each with its attempt and its key. The ids are in time order.
PAST = """FROM generate_series(1, %(count)s) n,
    LATERAL (SELECT %(now)s - interval '7 days' + n * interval '50 ms' AS at) t,
    LATERAL (SELECT (lpad(to_hex((date_part('epoch', at) * 1000)::bigint), 12, '0') || lpad(to_hex(n), 20, '0'))::uuid)
        AS run (id)"""
ADD_HISTORY = (
    f"""INSERT INTO teei_jobs_run (id, job, origin, cursor_id, slot, created_at, started_at, ended_at, outcome)
    SELECT id, %(job)s, 'schedule', -1 - n %% 5000, at, at, at, at, 'succeeded' {PAST}""",
    f"""INSERT INTO teei_jobs_key (job, digest, run_id, created_at)
    SELECT %(job)s, md5(n::text)::uuid, id, at {PAST} ORDER BY 2""",
    f"""INSERT INTO teei_jobs_attempt (
        run_id, fence, number, worker, task_id, due_at, started_at, ended_at, outcome, reason, traceback
    )
    SELECT id, 1, 1, 'past', '', at, at, at, 'succeeded', '', '' {PAST}""",
)

HISTORY_TABLES = ("teei_jobs_run", "teei_jobs_key", "teei_jobs_attempt")
ROWS_SCANNED = "SELECT sum(seq_tup_read)::bigint FROM pg_stat_user_tables WHERE relname = ANY(%s)"


def add_history(rig, runs=HISTORY):
    past = {"count": rig.size(runs), "job": work.small.name, "now": timezone.now()}

    def add(statement, table):
        with psycopg.connect(rig.postgres.url, autocommit=True, cursor_factory=psycopg.ClientCursor) as connection:
            connection.execute("SET work_mem = '1GB'")
            connection.execute(statement, past)
            connection.execute(f"VACUUM ANALYZE {table}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(add, ADD_HISTORY, HISTORY_TABLES))


def long_run(rig):
    """A backlog of twenty times the usual, drained by one worker."""
    count = rig.size(LONG_RUN)
    ids = jobs.fill(count)
    rig.beat()
    worker = rig.worker()
    memory = []
    for share in (0.1, 1):
        rig.wait(lambda share=share: rig.value("SELECT count(*) FROM club_note") >= count * share, every=2)
        memory.append(megabytes(worker))
    jobs.rate(rig, count)
    jobs.check_recorded(rig, ids)
    rig.wait(lambda: rig.value("SELECT pg_table_size('teei_jobs_ticket')") < 1e6, every=2, timeout=200)  # Autovacuum.
    return {
        "worker MB after a tenth": memory[0],
        "worker MB at the end": memory[1],
        "MB of tickets left, without indexes": rig.value("SELECT pg_table_size('teei_jobs_ticket')") / 1e6,
    }


def races(rig):
    rig.reset()
    add_history(rig)
    rig.keeps_history = True
    scanned = rig.value(ROWS_SCANNED, list(HISTORY_TABLES))

    history = f"with {rig.size(HISTORY):,} runs of history"
    # Celery has no history. It is here so that the ratio can be compared, whatever the machine's speed at the time.
    beside = {"teei": jobs.teei, "Celery, connections reused": partial(jobs.celery, **jobs.TUNED)}
    yield Race(f"{rig.size(jobs.JOBS):,} small jobs, {history}", beside)
    yield Race(f"{rig.size(burst.TASKS):,} periodic tasks due at once, {history}", {"teei": burst.teei})
    many = {"teei": partial(burst.teei, tasks=burst.MANY_TASKS)}
    yield Race(f"{rig.size(burst.MANY_TASKS):,} periodic tasks due at once, {history}", many, most_rounds=1)
    yield Race(f"{rig.size(LONG_RUN):,} small jobs, {history}", {"teei": long_run}, most_rounds=1)

    # The check on the query plans: the server's own count of history rows that any statement read in sequence.
    rig.stop_everyone()
    print(f"\nRows of history read by sequential scans: {rig.value(ROWS_SCANNED, list(HISTORY_TABLES)) - scanned:,}")
