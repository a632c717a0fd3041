"""A million short runs wait. Do a slot, another job and a killed worker's run still start promptly?"""

import time
from functools import partial
from statistics import median

from django.db import transaction

from benchmarks import work
from benchmarks.rig import Race
from tests.club.models import Note
from tests.support import driver

RUNS, FEW_RUNS, SLOTS = 1_000_000, 30_000, 20

# A slot that the next one replaced waits until that one starts.
WAITS = """
SELECT max(extract(epoch FROM next_start - slot))::float FROM (
    SELECT slot, min(started_at) OVER (ORDER BY slot DESC) AS next_start FROM teei_jobs_run WHERE job = %s AND slot > %s
) slots
"""


def fill(rig, count):
    work.own_key.enqueue()
    with transaction.atomic():
        rig.sql("UPDATE teei_jobs_ticket SET sent_at = NULL, sends = 0, due_at = due_at - interval '1 min'")
        driver.multiply(work.own_key, count)
    rig.sql("VACUUM ANALYZE teei_jobs_ticket, teei_jobs_run")
    rig.redis.flushall()


def admission_takes(rig):
    """Choosing and marking the 16 runs that a queue with no worker gets."""
    seconds = []
    for _ in range(21):
        with transaction.atomic():
            began = time.perf_counter()
            assert len(driver.admit()) == 16
            seconds.append(time.perf_counter() - began)
            transaction.set_rollback(True)
    return median(seconds)


def teei(rig, runs):
    fill(rig, rig.size(runs))
    admission, lengths = admission_takes(rig), []

    def watch(condition):
        return rig.wait(lambda: lengths.append(rig.redis.llen("celery")) or condition(), every=0.1)

    rig.beat(CELERY_BEAT_SCHEDULE={"often": {"task": work.punctual.name, "schedule": 1}})
    workers = [rig.worker(concurrency=1) for _ in range(2)]
    for worker in workers:
        watch(partial(rig.value, "SELECT count(*) FROM teei_jobs_node WHERE name = %s", worker.hostname))
    since = driver.now()
    slots = "SELECT count(*) FROM teei_jobs_run WHERE job = %s AND slot > %s AND outcome = 'succeeded'"
    for slot in range(1, SLOTS + 1):
        work.small.enqueue(f"other {slot}")
        watch(lambda: rig.value(slots, work.punctual.name, since) >= slot)  # noqa: B023
    measured = {
        "ms to admit 16 runs": 1000 * admission,
        "seconds from a slot to its start, at most": rig.value(WAITS, work.punctual.name, since),
        "seconds from an enqueue to its start, at most": rig.value(WAITS, work.small.name, since),
    }

    hanging, starts = work.hangs.enqueue(), Note.objects.filter(text="started")
    watch(starts.exists)
    holder = rig.value("SELECT worker FROM teei_jobs_ticket WHERE run_id = %s", hanging.id)
    (doomed,) = [worker for worker in workers if worker.hostname == holder]
    doomed.kill()
    rig.cluster.members.remove(doomed)
    killed = time.monotonic()
    watch(lambda: starts.count() > 1)
    assert rig.value("SELECT count(*) FROM teei_jobs_ticket") > rig.size(runs) / 10, "The backlog ran dry."
    return {
        **measured,
        "seconds from a kill to the next attempt": time.monotonic() - killed,
        "longest queue": max(lengths),
    }


def races(rig):
    sizes = {f"teei, behind {rig.size(runs):,} runs": partial(teei, runs=runs) for runs in (RUNS, FEW_RUNS)}
    yield Race("A backlog of short runs, and two workers of one process", sizes)
