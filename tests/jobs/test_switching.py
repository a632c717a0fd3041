"""From stock beat to ours and back, on rows that stock beat really wrote."""

from datetime import timedelta

from celery import Celery
from celery.schedules import crontab
from django_celery_beat.models import PeriodicTask

from teei.jobs.models import Marker, Run
from tests.club.models import Note
from tests.support.engine import entry
from tests.support.waiting import until

STOCK = "django_celery_beat.schedulers:DatabaseScheduler"
EVERY = timedelta(seconds=2)


def ticks():
    return Note.objects.filter(text="often")


def tick_twice(beat):
    before = ticks().count()
    beat.wait_for(lambda: ticks().count() >= before + 2)
    beat.stop()


def test_a_project_can_switch_back_and_forth(cluster, redis_server):
    cluster.settings |= {
        "CELERY_BEAT_SCHEDULER": STOCK,
        "CELERY_RESULT_BACKEND": redis_server.url,
        "CELERY_BEAT_SCHEDULE": {
            "often": entry(EVERY, "plain", args=["often"]),
            "weekly": entry(timedelta(days=7), "plain", args=["weekly"]),
            "yearly": entry(crontab(0, 0, "*", 29, 2), "plain", args=["leap day"], options={"queue": "celery"}),
        },
    }
    cluster.worker(concurrency=1)
    stock_stopped_at = []
    for _ in range(2):
        tick_twice(cluster.beat(wait=False))
        stock_stopped_at.append(PeriodicTask.objects.get(name="often").last_run_at)
        tick_twice(cluster.beat("-S", "teei.jobs.beat.Scheduler"))

    row = PeriodicTask.objects.get(name="often")
    until(lambda: ticks().count() == row.total_run_count, what="total_run_count to be true")
    assert set(Note.texts()) == {"often"}
    # Each scheduler goes on from the other's last tick. A repeat would put a slot right behind one of stock's.
    ours = list(Run.objects.filter(outcome="succeeded").order_by("slot"))
    assert 4 <= len(ours) <= ticks().count() - 4
    for stopped_at in stock_stopped_at:
        assert min(run.slot for run in ours if run.slot > stopped_at) >= stopped_at + EVERY
    results = Celery(backend=redis_server.url, set_as_current=False, fixups=[])
    assert results.AsyncResult(ours[0].attempts.get().task_id).result == "often"


def test_a_stock_beat_left_running_doubles_nothing_and_is_recorded(cluster):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"often": entry(1, "plain", args=["often"])}
    cluster.worker(concurrency=1)
    ours = cluster.beat()
    until(ticks().exists)
    stock = cluster.beat("-S", STOCK, wait=False)
    stock.wait_for(Marker.objects.filter(strays__gte=3).exists)
    stock.stop()
    ours.stop()
    until(lambda: ticks().count() == Run.objects.filter(outcome="succeeded").count())
