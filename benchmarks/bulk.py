"""How long one command takes to retry, cancel or settle 100,000 runs, and how long its longest transaction is.

    python -m benchmarks.bulk [--runs N]

It starts a PostgreSQL of its own, and no worker. The runs are opened and failed by the ledger's own statements.
"""

import argparse
import os
import tempfile
import time
from io import StringIO
from itertools import pairwise
from unittest import mock

import django
import psutil

from teei.stack.servers import Postgres

JOB = "benchmark.job"
FAIL = """
SELECT teei_jobs_finish_v1(run_id, fence, 'failed', 'OSError: benchmark')
FROM (SELECT run_id, fence FROM teei_jobs_ticket ORDER BY due_at LIMIT 100) waiting
"""


def set_up(database_url):
    os.environ.update(
        DJANGO_SETTINGS_MODULE="teei.settings",
        SECRET_KEY="only-for-this-benchmark",
        DATABASE_URL=database_url,
        REDIS_URL="redis+socket:///these-commands-need-no-broker",
    )
    django.setup()
    from django.core.management import call_command

    call_command("migrate", verbosity=0)


def fill(count, *, failed):
    from teei.jobs import db
    from teei.jobs.ledger.open import Draft, open_runs
    from teei.jobs.models import Origin
    from teei.jobs.policies import registry

    for made in range(0, count, 100):
        open_runs([Draft(registry.policy(JOB), Origin.ENQUEUE) for _ in range(min(100, count - made))])
        if failed:
            db.rows(FAIL)
    db.rows("VACUUM ANALYZE")


def measure(title, verb, count):
    from django.core.management import call_command

    from teei.jobs import db
    from teei.jobs.operations import bulk

    advance, out, marks = bulk.advance, StringIO(), []

    def timed(bulk_id, watch):
        marks.append(time.perf_counter())
        return advance(bulk_id, watch=lambda _: marks.append(time.perf_counter()))

    server = psutil.Process(db.rows("SELECT pg_backend_pid() AS pid")[0]["pid"])

    def cpu_so_far():
        return time.process_time() + sum(server.cpu_times()[:2])

    started, cpu = time.perf_counter(), cpu_so_far()
    with mock.patch.object(bulk, "advance", timed):
        call_command("jobs", verb, JOB, "--expect", str(count), stdout=out, stderr=out)
    ended, cpu = time.perf_counter(), cpu_so_far() - cpu
    assert f"{count:,} runs" in out.getvalue().splitlines()[-1], out.getvalue()
    longest = max(after - before for before, after in pairwise(marks))
    print(
        f"{title}: {ended - started:.1f} s ({cpu:.1f} s of CPU, PostgreSQL's included). "
        f"The count {marks[0] - started:.1f} s, "
        f"the longest of {len(marks) - 1} parts {longest:.2f} s, the summary {ended - marks[-1]:.1f} s",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100_000)
    count = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder, Postgres(folder, options=["fsync=off"]) as server:
        set_up(server.url)
        fill(count, failed=False)
        measure("Cancel a backlog", "cancel", count)
        fill(count, failed=True)
        measure("Retry failed runs", "retry", count)
        measure("Cancel those retries", "cancel", count)
        fill(count, failed=True)
        measure("Settle failed runs", "settle", count)


if __name__ == "__main__":
    main()
