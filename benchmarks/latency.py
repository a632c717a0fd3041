"""From a slot to the first line of its job, with nothing else to do."""

from functools import partial
from statistics import median, quantiles

from django_celery_beat.models import IntervalSchedule, PeriodicTask

from benchmarks import work
from benchmarks.rig import Race, Rig
from tests.club.models import Note

EVERY, SLOTS = 0.15, 100
#: The first runs open the connections.
WARM_UP = 5


def measure(start_beat, task, args, rig):
    interval = IntervalSchedule.objects.create(every=EVERY * 1e6, period="microseconds")
    PeriodicTask.objects.create(name="punctual", task=task.name, interval=interval, args=args)
    rig.worker()
    rig.wait(lambda: rig.value("SELECT count(*) FROM teei_jobs_node"))
    start_beat(rig)
    rig.wait(lambda: Note.objects.count() >= rig.size(SLOTS) + WARM_UP, every=1)
    waits = [float(text) * 1000 for text in Note.texts()[WARM_UP:]]
    return {"ms, 99th percentile": quantiles(waits, n=100, method="inclusive")[98], "ms, median": median(waits)}


def races(rig):
    yield Race(
        "From slot to job start",
        {
            "teei": partial(measure, Rig.beat, work.punctual, "[]"),
            "DatabaseScheduler": partial(measure, Rig.stock_beat, work.punctual_plain, f"[{EVERY}]"),
        },
    )
