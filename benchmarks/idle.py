"""What a scheduler costs while none of its periodic tasks is due."""

import time
from datetime import timedelta
from functools import partial

from django.utils import timezone
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from benchmarks.burst import add_tasks
from benchmarks.rig import Race, Rig, cpu_seconds, megabytes

TASKS, SECONDS = 10_000, 15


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

    before = cpu_seconds(beat), cpu_seconds(rig.postgres)
    time.sleep(SECONDS)
    ours, database = (100 * (cpu_seconds(p) - b) / SECONDS for p, b in zip((beat, rig.postgres), before, strict=True))
    assert rig.redis.llen("celery") == 1
    return {"% of a core, beat": ours, "% of a core, PostgreSQL": database, "MB": megabytes(beat)}


def races(rig):
    yield Race(
        f"Idle with {rig.size(TASKS):,} periodic tasks",
        {"teei": partial(measure, Rig.beat), "DatabaseScheduler": partial(measure, Rig.stock_beat)},
    )
