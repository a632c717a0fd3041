"""What a scheduler costs while none of its periodic tasks is due, and a worker while it has no work."""

import time
from datetime import timedelta
from functools import partial

from django.utils import timezone
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from benchmarks.burst import add_tasks
from benchmarks.rig import Race, Rig, cpu_seconds, megabytes

TASKS, SECONDS = 10_000, 15
#: The kernel counts CPU time in hundredths of a second, and an idle worker uses few of them.
WORKERS, WORKER_SECONDS = 3, 20
STOCK = {"INSTALLED_APPS": ["django.contrib.contenttypes", "django.contrib.auth"], "CELERY_IMPORTS": []}


def measure(start_beat, rig):
    daily = IntervalSchedule.objects.create(every=1, period="days")
    add_tasks(rig.size(TASKS), interval=daily, last_run_at=timezone.now())
    # The last row is overdue. Once it is published, the scheduler has read them all.
    last = PeriodicTask.objects.filter(pk=PeriodicTask.objects.latest("pk").pk)
    last.update(last_run_at=timezone.now() - timedelta(hours=25))
    beat = start_beat(rig)
    rig.wait(lambda: rig.redis.llen("celery"))
    rig.sql("VACUUM ANALYZE")
    time.sleep(2)

    ours, database = shares(SECONDS, [beat], [rig.postgres])
    assert rig.redis.llen("celery") == 1
    return {"% of a core, beat": ours, "% of a core, PostgreSQL": database, "MB": megabytes(beat)}


def shares(seconds, *groups):
    """The percentage of a core that each group of processes uses, over the next seconds."""
    before = [sum(map(cpu_seconds, group)) for group in groups]
    time.sleep(seconds)
    return [100 * (sum(map(cpu_seconds, group)) - used) / seconds for group, used in zip(groups, before, strict=True)]


def worker(rig, beats=0, **settings):
    """Its share of PostgreSQL is what the workers add to the server's use of CPU, so it includes watching them."""
    rig.at_rest(*(rig.beat() for _ in range(beats)))
    rig.sql("VACUUM ANALYZE")
    (without,) = shares(WORKER_SECONDS, [rig.postgres])
    workers = rig.at_rest(*(rig.worker(**settings) for _ in range(WORKERS)))
    time.sleep(2)
    own, database = shares(WORKER_SECONDS, workers, [rig.postgres])
    own, database = own / WORKERS, max(database - without, 0) / WORKERS
    return {"% of a core, in all": own + database, "% of a core, worker": own, "% of a core, PostgreSQL": database}


def races(rig):
    yield Race(
        f"Idle with {rig.size(TASKS):,} periodic tasks",
        {"teei": partial(measure, Rig.beat), "DatabaseScheduler": partial(measure, Rig.stock_beat)},
    )
    yield Race(
        "An idle worker of two processes",
        {
            "teei": partial(worker, beats=1),
            "teei, with no beat": worker,
            "Celery": partial(worker, **STOCK),
        },
        most_rounds=3,
    )
