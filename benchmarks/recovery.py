"""From SIGKILL of a worker in the middle of a job until another worker has started that job again.

Also from SIGKILL of the owner until a standby has the schedule.
"""

import math
from datetime import timedelta
from functools import partial

from django.utils import timezone

from benchmarks import work
from benchmarks.rig import Race
from teei.jobs.models import Lease
from teei.stack import trees
from tests.club.models import Note

#: Those that take an hour, or never resume, are reported as not seen.
PATIENCE = timedelta(seconds=18)

# A job that runs longer than the visibility timeout is delivered twice, so this suits only the shortest jobs.
BEST_CELERY = {
    "CELERY_TASK_ACKS_LATE": True,
    "CELERY_BROKER_TRANSPORT_OPTIONS": {
        "visibility_timeout": 10,
        "unacked_restore_interval": 1,
        "unacked_restore_throttle": 1,
    },
}


def kill(rig, member):
    killed = timezone.now()
    member.kill()
    rig.cluster.members.remove(member)
    return killed


def seconds_until(rig, stored_time, killed):
    rig.wait(lambda: stored_time() or timezone.now() - killed > PATIENCE, every=0.1)
    return {"seconds": (moment - killed).total_seconds() if (moment := stored_time()) else math.inf}


def measure(rig, start_worker, enqueue):
    """Two workers are idle. The kill comes at once, when a lease or a heartbeat has the longest left to run."""
    workers = rig.at_rest(start_worker(), start_worker())
    enqueue()
    first = rig.wait(Note.objects.first, every=0.02)
    (doomed,) = (worker for worker in workers if first.pid in [each.pid for each in trees.family(worker.pid)])
    again = Note.objects.exclude(pk=first.pk).values_list("at", flat=True)
    return seconds_until(rig, again.first, kill(rig, doomed))


def teei(rig):
    rig.beat()
    rig.wait(Lease.objects.exists)
    return measure(rig, rig.worker, work.hangs.enqueue)


def celery(rig, **settings):
    return measure(rig, partial(rig.worker, **settings), work.hangs_plain.delay)


def procrastinate(action, rig):
    rig.prepare_peer("procrastinate", "fill", 0)
    enqueue = partial(rig.prepare_peer, "procrastinate", "hang")
    return measure(rig, partial(rig.peer, "procrastinate", action), enqueue)


def owner(rig):
    """The kill comes just after it has renewed its lease."""
    doomed = rig.beat()
    rig.wait(Lease.objects.exists)
    standby, _ = rig.at_rest(rig.beat(), rig.worker())
    renewed = Lease.objects.get(name__endswith=f":{doomed.pid}").expires_at
    rig.wait(Lease.objects.filter(expires_at__gt=renewed).exists, every=0.02)
    taken = Lease.objects.filter(name__endswith=f":{standby.pid}").values_list("acquired_at", flat=True)
    return seconds_until(rig, taken.first, kill(rig, doomed))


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
    yield Race("From a killed owner to the takeover", {"teei, as it comes": owner})
