"""What a snapshot that is held open, as by pg_dump, costs while a backlog drains, and once all is quiet again."""

import time
from functools import partial

import psycopg

from benchmarks import jobs, work
from benchmarks.rig import Race, cpu_seconds

JOBS, SECONDS = 30_000, 10
BUFFERS = "SELECT sum(pg_stat_get_blocks_fetched(oid))::bigint FROM pg_class WHERE relname LIKE 'teei%'"


def buffers(rig):
    time.sleep(2)  # A session reports its counts once a second.
    return rig.value(BUFFERS)


def measure(is_held, rig):
    count = rig.size(JOBS)
    with psycopg.connect(rig.postgres.url) as dump:
        if is_held:
            dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            dump.execute("SELECT 1")
        ids = jobs.fill(count)
        rig.beat()
        rig.wait(lambda: rig.value("SELECT count(*) FROM teei_jobs_lease"))
        cpu = cpu_seconds(rig.postgres)
        rig.worker()
        figures = jobs.rate(rig, count)
        figures["ms of PostgreSQL a run"] = 1000 * (cpu_seconds(rig.postgres) - cpu) / count
        jobs.check_recorded(rig, ids)

        time.sleep(11)  # The workers' children, now idle, report theirs after ten.
        before = buffers(rig)
        time.sleep(SECONDS - 2)
        figures["buffers a second, idle"] = (buffers(rig) - before) / SECONDS

        before = buffers(rig)
        for number in range(100):
            work.small.enqueue(f"later:{number}")
        figures["buffers an enqueued run"] = (buffers(rig) - before) / 100
    return figures


def races(rig):
    yield Race(
        f"{rig.size(JOBS):,} small jobs, 2 processes",
        {"With a snapshot held": partial(measure, True), "Without": partial(measure, False)},
        most_rounds=3,
    )
