"""How much of its rate a lane reaches, what many partitions cost admission, and how fast runs are stored."""

import time
from functools import partial
from statistics import median

from django.db import transaction
from django.test import override_settings

from benchmarks import work
from benchmarks.jobs import rate
from benchmarks.rig import Race
from tests.support import driver

RUNS, WINDOWS = 100_000, 12

# From each start to the one that had to wait for it to lapse.
LAP = """
SELECT extract(epoch FROM avg(lap))::float, extract(epoch FROM min(lap))::float FROM (
    SELECT started_at - lag(started_at, %s) OVER (ORDER BY started_at) AS lap FROM teei_jobs_attempt
) laps
"""


def share_of_rate(rig, starts, limit="rate", has_beat=True):
    lanes = {"JOBS_LANES": {"crm": {limit: f"{starts}/s"}}}
    rig.at_rest(*[rig.beat(**lanes)] if has_beat else (), rig.worker(1, **lanes), rig.worker(1, **lanes))
    with override_settings(**lanes):
        work.limited.using(partition="acme").enqueue_many(zip(map(str, range(starts * WINDOWS))))
    rate(rig, starts * WINDOWS)
    mean, shortest = rig.sql(LAP, starts)[0]
    assert shortest >= 1, "The rate was exceeded."
    return {"% of the rate": 100 / mean}


@override_settings(JOBS_ARMED=[], JOBS_LANES={"crm": {"seats": 8, "seats_each": 1, "rate_each": "100/h"}})
def admitting(rig, partitions):
    work.limited.enqueue_many(zip(map(str, range(rig.size(partitions)))))
    rig.sql("UPDATE teei_jobs_ticket SET partition = run_id")
    rig.sql("VACUUM teei_jobs_ticket, teei_jobs_turn")
    seconds = []
    for _ in range(21):
        with transaction.atomic():
            began = time.perf_counter()
            assert driver.admit()
            seconds.append(time.perf_counter() - began)
            transaction.set_rollback(True)
    return {"ms": 1000 * median(seconds)}


def storing(rig, store, runs=RUNS):
    began = time.perf_counter()
    store((str(number),) for number in range(rig.size(runs)))
    seconds = time.perf_counter() - began
    assert rig.value("SELECT count(*) FROM teei_jobs_ticket") == rig.size(runs)
    return {"runs/s": rig.size(runs) / seconds}


@transaction.atomic
def one_by_one(calls):
    for args in calls:
        work.small.enqueue(*args)


def races(rig):
    yield Race(
        "A lane with a backlog, on two workers",
        {
            "10/s": partial(share_of_rate, starts=10),
            "1/s": partial(share_of_rate, starts=1),
            "100/s": partial(share_of_rate, starts=100),
            "10/s for a partition": partial(share_of_rate, starts=10, limit="rate_each"),
            "10/s, with no beat": partial(share_of_rate, starts=10, has_beat=False),
        },
    )
    yield Race(
        "Admitting 8 runs", {f"of {rig.size(n):,} partitions": partial(admitting, partitions=n) for n in (RUNS, 100)}
    )
    yield Race(
        f"Storing {rig.size(RUNS):,} runs",
        {
            "enqueue_many": partial(storing, store=work.small.enqueue_many),
            "enqueue_many, with keys": partial(storing, store=partial(work.small.enqueue_many, key=str)),
            "A loop of enqueue, for a tenth as many": partial(storing, store=one_by_one, runs=RUNS // 10),
        },
    )
