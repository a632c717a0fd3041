"""How long the admin's overview takes with 1,000 periodic tasks and 1,000,000 runs.

    python -m benchmarks.overview [--plans]

It starts a PostgreSQL of its own. The real owner makes the rows and cursors from a pinned table; history is then
written in SQL, since a million real runs would take an hour. Each request goes through the site's middleware, with a
logged-in user, and is rendered in full. Exits 1 if the overview's median misses the target.
"""

import argparse
import os
import sys
import tempfile
import time
from datetime import timedelta
from statistics import median
from uuid import uuid4

import django
from celery.schedules import crontab

from teei.stack.servers import Postgres

TASKS, RUNS_EACH, REQUESTS, TARGET_MS = 1000, 1000, 21, 300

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
    SELECT c.next_due - n * interval '1 h' AS slot, CASE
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
    subject, last_outcome, last_reason, last_slot, last_run, last_completed, last_success, failures, failing_since
)
SELECT 'cursor:' || cursor_id, CASE WHEN bool_or(unsettled) THEN 'failed' ELSE 'succeeded' END, max(reason), max(slot),
    max(started_at), max(ended_at), max(ended_at) FILTER (WHERE outcome = 'succeeded'),
    count(*) FILTER (WHERE unsettled), min(ended_at) FILTER (WHERE unsettled)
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
    from django.conf import settings
    from django.core.management import call_command

    call_command("migrate", verbosity=0)
    settings.CELERY_BEAT_SCHEDULE = {
        f"task-{n:04}": {"task": f"benchmark.job_{n}", "schedule": crontab(minute=n % 60)} for n in range(TASKS)
    }


def fill() -> None:
    from celery import current_app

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
    db.rows("UPDATE teei_jobs_cursor SET since = since - %(each)s * interval '1 h'", each=RUNS_EACH)
    for statement in (HISTORY, ATTEMPTS, MARKERS, "VACUUM ANALYZE"):
        db.rows(statement, each=RUNS_EACH)

    # Stand-ins for a beat and a worker that stay alive without taking a core from the measurement.
    later = db.now() + timedelta(hours=1)
    Lease.objects.update(expires_at=later)
    alive = {"deployment": "language", "owner": "language", "armed": ["*"], "started_at": now, "last_seen": later}
    names = list(Cursor.objects.values_list("job", flat=True))
    Node.objects.create(id=Lease.objects.get().node, kind="beat", name="beat", **alive)
    Node.objects.create(id=uuid4(), kind="worker", name="worker", queues=["celery"], tasks=names, **alive)
    print(f"{Cursor.objects.count():,} periodic tasks, {Run.objects.count():,} runs")


def measure(plans: bool) -> float:
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client
    from django.test.utils import CaptureQueriesContext
    from django.urls import reverse

    from teei.jobs.models import Cursor, Run

    client = Client()
    client.force_login(User.objects.create_superuser("benchmark"))
    overview, runs = reverse("admin:teei_health_overview"), reverse("admin:teei_jobs_run_changelist")
    cursor = Cursor.objects.earliest("pk").pk
    pages = {
        "overview": (overview, REQUESTS),
        "overview, searched": (f"{overview}?q=task-07", 5),
        "a job": (f"{overview}job/?key=cursor:{cursor}", 5),
        "a run": (f"{runs}{Run.objects.earliest('pk').pk}/", 5),
        "runs": (runs, 5),
        "runs of one task": (f"{runs}?cursor={cursor}", 5),
        "runs, searched for a word that none has": (f"{runs}?q=nowhere", 1),
    }
    medians = {}
    for name, (url, repeats) in pages.items():
        with CaptureQueriesContext(connection) as captured:  # Also the warm-up.
            assert client.get(url).status_code == 200
        queries, times, cpu = [query["sql"] for query in captured], [], time.process_time()
        for _ in range(repeats):
            started = time.perf_counter()
            client.get(url)
            times.append(1000 * (time.perf_counter() - started))
        medians[name], cpu = median(times), 1000 * (time.process_time() - cpu) / repeats
        spread = f"{min(times):.0f} to {max(times):.0f}"
        print(f"{name}: median {medians[name]:.0f} ms of {repeats} ({spread}), Python's CPU {cpu:.0f} ms", end=", ")
        print(len(queries), "queries")
        if plans:
            explain([sql for sql in queries if "teei_jobs_run" in sql])
    return medians["overview"]


def explain(queries: list[str]) -> None:
    from django.db import connection

    with connection.cursor() as cursor:
        for sql in queries:
            cursor.execute(f"EXPLAIN ANALYZE {sql}")
            print("", *(f"    {line[:160]}" for (line,) in cursor.fetchall()), "", sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plans", action="store_true", help="print the plan of each query that reads history")
    plans = parser.parse_args().plans
    with tempfile.TemporaryDirectory() as folder, Postgres(folder, options=["fsync=off"]) as server:
        set_up(server.url)
        fill()
        return int(measure(plans) >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
