"""From SIGKILL of a worker in the middle of a job until another worker has started that job again."""

import math
import time
from functools import partial

from benchmarks import work
from benchmarks.rig import Race
from tests.club.models import Note

#: Those that take an hour, or never resume, are reported as not seen.
PATIENCE = 18

# A job that runs longer than the visibility timeout is delivered twice, so this suits only the shortest jobs.
BEST_CELERY = {
    "CELERY_TASK_ACKS_LATE": True,
    "CELERY_BROKER_TRANSPORT_OPTIONS": {
        "visibility_timeout": 10,
        "unacked_restore_interval": 1,
        "unacked_restore_throttle": 1,
    },
}


def measure(rig, start_worker):
    """The kill comes at once, when a lease or a heartbeat has the longest left to run."""
    doomed = start_worker()
    rig.wait(Note.objects.exists, every=0.02)
    doomed.kill()
    rig.cluster.members.remove(doomed)
    killed = time.monotonic()
    start_worker()
    rig.wait(lambda: Note.objects.count() > 1 or time.monotonic() - killed > PATIENCE, every=0.05)
    return {"seconds": time.monotonic() - killed if Note.objects.count() > 1 else math.inf}


def teei(rig):
    rig.beat()
    work.hangs.enqueue()
    return measure(rig, rig.worker)


def celery(rig, **settings):
    work.hangs_plain.delay()
    return measure(rig, partial(rig.worker, **settings))


def procrastinate(action, rig):
    rig.prepare_peer("procrastinate", "hang")
    return measure(rig, partial(rig.peer, "procrastinate", action))


def races(rig):
    yield Race(
        "From a killed worker to resumed work",
        {
            "teei, as it comes": teei,
            "Celery, as it comes": celery,
            "Celery, late acks and a 10 s timeout": partial(celery, **BEST_CELERY),
            "Procrastinate, as it comes": partial(procrastinate, "work"),
            "Procrastinate, retrying stalled jobs": partial(procrastinate, "work-and-recover"),
        },
    )
