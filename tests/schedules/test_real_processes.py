from datetime import timedelta

from django.db import transaction
from django_celery_beat.clockedschedule import clocked

from teei.jobs import schedules
from teei.jobs.models import Run, Ticket
from tests.club.tasks import note
from tests.support import driver
from tests.support.waiting import until


def test_a_running_beat_follows_set_and_remove_and_applies_the_jitter(cluster, settings):
    cluster.settings["JOBS_TASKS"] = settings.JOBS_TASKS = {note.name: {"jitter": 2}}
    cluster.beat(wait=False), cluster.worker()
    with transaction.atomic():
        schedules.set("often", note, 1, ["before"])
        schedules.set("once", note, clocked(driver.now() + timedelta(seconds=1)), ["once"])
    done = Run.objects.filter(outcome="succeeded")
    until(done.filter(arguments__contains="before").exists)
    schedules.set("often", note, 1, ["after"])
    until(lambda: done.filter(arguments__contains="after").exists() and done.filter(cursor__name="once").exists())
    schedules.remove("often")
    removed_at = driver.now()
    schedules.set("last", note, clocked(removed_at + timedelta(seconds=2)))
    until(lambda: done.filter(cursor__name="last").exists() and not Ticket.objects.exists())

    assert not done.filter(cursor__name="often", slot__gt=removed_at)
    assert done.filter(cursor__name="once").count() == 1
    for run in done.select_related("cursor"):
        assert run.started_at >= run.slot + driver.policy(note).offset(run.cursor.name) > run.slot
