"""How long the admin's overview and a pass of the watchdog take, with much history, many tasks or a long backlog.

    python -m benchmarks.overview [history] [day] [tasks] [backlog] [--plans]

    history   1,000 pinned periodic tasks, each of a job of its own, and 1,000,000 runs
    day       the same, with all those runs in the last day, which the overview plots
    tasks     100,000 periodic tasks of 100 jobs, and 1,000,000 runs; then with no owner, so that all are overdue
    backlog   1,000,000 enqueued runs that wait

It starts a PostgreSQL of its own. The real owner makes the first 1,000 rows and cursors; the rest, and history, are
written in SQL, since a million real runs would take an hour. One task in twenty is failing. Each request goes through
the site's middleware, with a logged-in user, and is rendered in full. Exits 1 if a median misses its target.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from statistics import median
from uuid import uuid4

import django
from celery.schedules import crontab

from teei.stack.servers import Postgres

PINNED, TASKS, JOBS, RUNS, REQUESTS = 1000, 100_000, 100, 1_000_000, 21
TARGETS_MS = {"history": 300, "day": 300, "tasks": 1000, "backlog": 1000}

# Rows as application code makes them, one for each customer, copied from the pinned ones.
COPY = """
INSERT INTO {table} (id, name, {changed}, {same})
SELECT id + n * {pinned}, name || '-' || n, {values}, {same} FROM {table}, generate_series(1, {copies}) n
"""
WRITABLE = """
SELECT attname FROM pg_attribute
WHERE attrelid = %(table)s::regclass AND attnum > 0 AND attgenerated = '' AND NOT attisdropped
"""
COPIED = {
    "django_celery_beat_periodictask": {"task": "'benchmark.job_' || n %% %(jobs)s", "args": "'[' || id || n || ']'"},
    "teei_jobs_cursor": {
        "job": "'benchmark.job_' || n %% %(jobs)s",
        "arguments": "'[[' || id || n || '],{}]'",
        "periodic_task_id": "periodic_task_id + n * %(pinned)s",
    },
}

BACKLOG = """
WITH runs AS (
    INSERT INTO teei_jobs_run (id, job, origin, slot, created_at)
    SELECT gen_random_uuid(), 'benchmark.job_0', 'enqueue', at, at
    FROM generate_series(%(runs)s, 1, -1) n, LATERAL (SELECT now() - n * interval '1 ms' AS at) due
    RETURNING id, job, slot
)
INSERT INTO teei_jobs_ticket (run_id, job, origin, slot, due_at, queue, lane, "group", deployment, exclusive)
SELECT id, job, 'enqueue', slot, slot, 'celery', '', 'default', '', false FROM runs
"""

# Slot by slot, as the owner writes them, so that one task's runs lie scattered across the table. One task in twenty
# has failed its last five runs, and one slot in fifty was skipped.
HISTORY = """
INSERT INTO teei_jobs_run (
    id, job, cursor_id, origin, slot, created_at, started_at, completed_at, ended_at, outcome, reason, unsettled,
    last_attempt, skip, until
)
SELECT (lpad(to_hex((extract(epoch FROM slot) * 1000)::bigint), 12, '0') || left(md5(c.id || ':' || n), 20))::uuid,
    job, c.id, 'schedule', slot, slot, slot, slot + interval '2 s', slot + interval '2 s', outcome,
    CASE outcome WHEN 'failed' THEN 'RuntimeError: benchmark' ELSE '' END, outcome = 'failed', 1,
    CASE outcome WHEN 'skipped' THEN 'missed' END, CASE outcome WHEN 'skipped' THEN slot END
FROM generate_series(%(each)s, 1, -1) n, teei_jobs_cursor c, LATERAL (
    SELECT c.next_due - interval '1 h' - (n - 1) * %(step)s AS slot, CASE
        WHEN n <= 5 AND c.id %% 20 = 0 THEN 'failed' WHEN (n + c.id) %% 50 = 0 AND n > 1 THEN 'skipped' ELSE 'succeeded'
    END AS outcome
) run
ORDER BY n DESC
"""

ATTEMPTS = """
INSERT INTO teei_jobs_attempt (
    run_id, fence, number, worker, task_id, due_at, started_at, ended_at, outcome, reason, traceback
)
SELECT id, 1, 1, 'worker', gen_random_uuid(), slot, started_at, ended_at, outcome, reason, ''
FROM teei_jobs_run WHERE skip IS NULL
"""

MARKERS = """
INSERT INTO teei_jobs_marker (
    subject, last_outcome, last_reason, last_slot, last_run, last_completed, last_success, failures, failing_since,
    listed, swept_slot
)
SELECT 'cursor:' || cursor_id, CASE WHEN bool_or(unsettled) THEN 'failed' ELSE 'succeeded' END, max(reason), max(slot),
    max(started_at), max(ended_at), max(ended_at) FILTER (WHERE outcome = 'succeeded'),
    count(*) FILTER (WHERE unsettled), min(ended_at) FILTER (WHERE unsettled), count(*) FILTER (WHERE unsettled),
    max(slot)
FROM teei_jobs_run GROUP BY cursor_id
"""


def set_up(database_url: str) -> None:
    os.environ.update(
        DJANGO_SETTINGS_MODULE="teei.settings",
        SECRET_KEY="only-for-this-benchmark",
        DATABASE_URL=database_url,
        REDIS_URL="redis+socket:///the-overview-needs-no-broker",
        HTTPS="off",
        ALLOWED_HOSTS="testserver",
        JOBS_ARMED="*",
    )
    django.setup()
    logging.getLogger("health").setLevel(logging.ERROR)  # It would print each alert.
    from django.conf import settings
    from django.core.management import call_command

    call_command("migrate", verbosity=0)
    settings.CELERY_BEAT_SCHEDULE = {
        f"task-{n:04}": {"task": f"benchmark.job_{n}", "schedule": crontab(minute=n % 60)} for n in range(PINNED)
    }


def fill(scene: str) -> None:
    from celery import current_app
    from django.conf import settings

    from teei.jobs import db
    from teei.jobs.models import Cursor, Lease, Node, Run
    from teei.jobs.owner.lease import OwnerLease
    from teei.jobs.owner.loop import Owner
    from teei.jobs.policies import registry
    from teei.jobs.schedule import entries

    registry.load()
    table, lease, now = entries.read(current_app), OwnerLease(uuid4(), "beat"), db.now()
    lease.take()
    table.introduce()
    owner = Owner(lease, table)
    while owner.make_pass(now) <= 0:
        pass
    if scene == "tasks":
        settings.CELERY_BEAT_SCHEDULE = {}
        copy_tasks()
    each = 1 if scene == "backlog" else RUNS // Cursor.objects.count()
    # As the owner leaves a cursor: just past its last slot. No slot falls due while this measures.
    db.rows(
        "UPDATE teei_jobs_cursor SET since = since - (%(each)s + 1) * interval '1 h',"
        " position = next_due - interval '3599.9 s', last_slot = next_due - interval '1 h'",
        each=each,
    )
    later_slots = "UPDATE teei_jobs_cursor SET next_due = next_due + interval '1 h'"
    for statement in (HISTORY, ATTEMPTS, MARKERS, later_slots, *[BACKLOG] * (scene == "backlog")):
        db.rows(statement, each=each, runs=RUNS, step=timedelta(minutes=1 if scene == "day" else 60))
    db.rows("VACUUM FULL teei_jobs_cursor")
    db.rows("VACUUM ANALYZE")

    # Stand-ins for a beat and a worker that stay alive without taking a core from the measurement.
    later = db.now() + timedelta(hours=1)
    Lease.objects.update(expires_at=later)
    alive = {"deployment": "language", "owner": "language", "armed": ["*"], "started_at": now, "last_seen": later}
    names = list(Cursor.objects.values_list("job", flat=True).distinct())
    Node.objects.create(id=Lease.objects.get().node, kind="beat", name="beat", **alive)
    Node.objects.create(id=uuid4(), kind="worker", name="worker", queues=["celery"], tasks=names, **alive)
    print(f"{Cursor.objects.count():,} periodic tasks, {Run.objects.count():,} runs")


def copy_tasks() -> None:
    from teei.jobs import db

    for table, changed in COPIED.items():
        columns = {row["attname"] for row in db.rows(WRITABLE, table=table)}
        same = ", ".join(f'"{name}"' for name in columns - {"id", "name", *changed})
        parts = {"changed": ", ".join(changed), "values": ", ".join(changed.values()), "copies": TASKS // PINNED - 1}
        if table == "teei_jobs_cursor":
            db.rows("UPDATE teei_jobs_cursor SET pin = NULL, job = 'benchmark.job_0'")
        else:
            db.rows(f"UPDATE {table} SET task = 'benchmark.job_0'")
        db.rows(COPY.format(table=table, same=same, pinned=PINNED, **parts), jobs=JOBS, pinned=PINNED)


def measure(scene: str, plans: bool) -> float:
    """The slowest median of the overview and the watchdog's pass."""
    from django.contrib.auth.models import User
    from django.test import Client
    from django.urls import reverse

    from teei import health
    from teei.health.watchdog.passes import Watchdog
    from teei.jobs import db
    from teei.jobs.models import Cursor, Run

    client = Client()
    client.force_login(User.objects.create_superuser("benchmark"))
    overview, runs = reverse("admin:teei_health_overview"), reverse("admin:teei_jobs_run_changelist")
    cursor = Cursor.objects.earliest("pk").pk
    watchdog = Watchdog(patience=timedelta(0))

    def page(name: str, url: str, repeats: int = 5) -> float:
        def get() -> None:
            assert client.get(url).status_code == 200

        return timed(name, get, repeats, plans)

    # A pass is this, in a thread of its own, and then the sending, which it does not wait for.
    def both(state: str = "") -> float:
        look = timed(f"a watchdog pass{state}", lambda: watchdog._look([]), REQUESTS, plans=False)
        return max(look, page(f"overview{state}", overview, REQUESTS))

    slowest = both()
    page("overview, searched", f"{overview}?q=task-07")
    page("a job", f"{overview}job/?key=cursor:{cursor}")
    if scene == "history":
        page("a run", f"{runs}{Run.objects.earliest('pk').pk}/")
        page("runs", runs)
        page("runs of one task", f"{runs}?cursor={cursor}")
        page("runs, searched for a word that none has", f"{runs}?q=nowhere", 1)
    if scene == "tasks":
        timed("health.report(), which has every task", health.report, 1, plans=False)
        db.rows("DELETE FROM teei_jobs_node WHERE kind = 'beat'; UPDATE teei_jobs_lease SET expires_at = now()")
        db.rows("UPDATE teei_jobs_cursor SET next_due = next_due - interval '3 h'")
        db.rows("VACUUM ANALYZE teei_jobs_cursor")
        slowest = max(slowest, both(", with no owner"))
    return slowest


def timed(name: str, action: Callable[[], object], repeats: int, plans: bool) -> float:
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    with CaptureQueriesContext(connection) as captured:  # Also the warm-up.
        action()
    queries, times, cpu = [query["sql"] for query in captured], [], time.process_time()
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - started))
    cpu, spread = 1000 * (time.process_time() - cpu) / repeats, f"{min(times):.0f} to {max(times):.0f}"
    print(f"{name}: median {median(times):.0f} ms of {repeats} ({spread}), Python's CPU {cpu:.0f} ms", end=", ")
    print(len(queries), "queries", flush=True)
    if plans:
        explain([sql for sql in queries if "teei_jobs_run" in sql or "teei_jobs_ticket" in sql])
    return median(times)


def explain(queries: list[str]) -> None:
    from django.db import connection

    with connection.cursor() as cursor:
        for sql in queries:
            cursor.execute(f"EXPLAIN ANALYZE {sql}")
            print("", *(f"    {line[:160]}" for (line,) in cursor.fetchall()), "", sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plans", action="store_true", help="print the plan of each query that reads history")
    parser.add_argument("scenes", nargs="*", metavar="scene", help="history, day, tasks or backlog; by default all")
    options = parser.parse_args()
    if unknown := set(options.scenes) - TARGETS_MS.keys():
        parser.error(f"there is no scene {unknown.pop()!r}")
    if len(options.scenes) != 1:  # Django is set up once in a process.
        command = [sys.executable, "-m", __spec__.name, *["--plans"] * options.plans]
        return max(subprocess.run([*command, scene], check=False).returncode for scene in options.scenes or TARGETS_MS)
    (scene,) = options.scenes
    with tempfile.TemporaryDirectory() as folder, Postgres(folder, options=["fsync=off"]) as server:
        set_up(server.url)
        fill(scene)
        return int(measure(scene, options.plans) >= TARGETS_MS[scene])


if __name__ == "__main__":
    sys.exit(main())
