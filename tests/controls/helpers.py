import json
from uuid import uuid4

from celery import current_app
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from teei.jobs import operations
from teei.jobs.models import Run, Ticket
from tests.controls import unguarded  # noqa: F401
from tests.support import driver
from tests.support.waiting import until


def periodic_task(task, *args, **fields):
    daily, _ = IntervalSchedule.objects.get_or_create(every=1, period="days")
    fields |= {"task": task.name, "args": json.dumps(args), "interval": daily}
    return PeriodicTask.objects.create(name=str(uuid4()), **fields)


def start(task, *args, **fields):
    """Send a run of a new periodic task, and return its id."""
    return operations.run_now(periodic_task(task, *args, **fields), who="a test")


def end_of(run_id):
    return until(Run.objects.filter(pk=run_id).exclude(outcome=None).first, what="the run to end")


def go_without(guard):
    assert current_app.control.broadcast("go_without", {"guard": guard}, reply=True, limit=1, timeout=60)


def is_idle(worker):
    return current_app.control.inspect(timeout=60, limit=1).active() == {worker.hostname: []}


def outlives_its_lease(run_id):
    """Whether the attempt is still there when the owner looks, at the time at which its first lease ends."""
    ticket = until(Ticket.objects.filter(pk=run_id, claimed_at__isnull=False).first)
    first_end = ticket.claimed_at + ticket.lease * 1.01
    unrenewed = Ticket.objects.filter(pk=run_id, lease_until__lte=first_end)  # The worker may reap it first.
    until(lambda: driver.now() > first_end + ticket.lease or not unrenewed.exists())
    driver.reap(first_end)
    return not driver.attempts(run_id)


def has_no_heartbeat():
    """Its thread has ended, so the next attempt starts another."""
    (reply,) = current_app.control.broadcast("is_beating", reply=True, limit=1, timeout=60)
    return not any(reply.values())
