"""Thousands of periodic tasks that are all due each minute, and no worker: how fast are they published?"""

import time
from datetime import timedelta
from functools import partial

from django.utils import timezone
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from benchmarks import work
from benchmarks.rig import Race

TASKS, MANY_TASKS = 5000, 50_000
#: Stock beat is watched for this long, as it would need many minutes.
STOCK_SECONDS = 15


def add_tasks(count, **fields):
    PeriodicTask.objects.bulk_create(
        (PeriodicTask(name=f"task {n}", task=work.small_plain.name, **fields) for n in range(count)), batch_size=2000
    )


def teei(rig, tasks=TASKS):
    count = rig.size(tasks)
    slot = first_slot(count)
    add_tasks(count, crontab=CrontabSchedule.objects.create(), start_time=slot)
    rig.beat()
    rig.wait(lambda: rig.value("SELECT count(*) FROM teei_jobs_cursor WHERE next_due = %s", slot) == count)
    assert timezone.now() < slot, "The owner had not read the rows before they were due."
    rig.wait(lambda: rig.redis.llen("celery") >= count, every=0.05)
    seconds = (timezone.now() - slot).total_seconds()
    # If it took over a minute, the next slot has taken over the waiting runs. That is a slow result, not a wrong one.
    assert rig.value("SELECT count(DISTINCT cursor_id) FROM teei_jobs_ticket WHERE sent_at >= %s", slot) == count
    return {"published/s": count / seconds, "seconds until all are published": seconds}


def first_slot(count):
    """The first whole minute that leaves the owner time to start and read its rows."""
    return (timezone.now() + timedelta(seconds=66 + count / 500)).replace(second=0, microsecond=0)


def stock(rig):
    overdue = timezone.now() - timedelta(minutes=2)
    add_tasks(rig.size(TASKS), crontab=CrontabSchedule.objects.create(), last_run_at=overdue)
    rig.stock_beat()
    first = rig.wait(lambda: rig.redis.llen("celery"), every=0.01)
    began = time.monotonic()
    rig.wait(
        lambda: time.monotonic() - began > STOCK_SECONDS or rig.redis.llen("celery") >= rig.size(TASKS), every=0.05
    )
    return {"published/s": (rig.redis.llen("celery") - first) / (time.monotonic() - began)}


def races(rig):
    yield Race(f"{rig.size(TASKS):,} periodic tasks due at once", {"teei": teei, "DatabaseScheduler": stock})
    many = {"teei": partial(teei, tasks=MANY_TASKS)}
    yield Race(f"{rig.size(MANY_TASKS):,} periodic tasks due at once", many)
