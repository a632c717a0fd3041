import html
import re
from datetime import timedelta
from urllib.parse import urlencode
from uuid import uuid4

from celery import current_app
from celery.schedules import crontab
from django.urls import reverse

from teei.health.models import Incident
from teei.jobs import db
from teei.jobs.ledger.ending import Ending, end
from teei.jobs.ledger.hold import Hold
from teei.jobs.models import Cursor, Ended, Lease, Node, Run, Ticket
from tests.health.admin.jobs import SECRET
from tests.support.engine import SimulatedBeat


def url(name, *args, **query):
    app = "teei_jobs" if name.startswith("run_") else "teei_health"
    return reverse(f"admin:{app}_{name}", args=args) + (f"?{urlencode(query, doseq=True)}" if query else "")


def key(name):
    return f"cursor:{Cursor.objects.get(name=name).pk}"


def latest(name):
    return Run.objects.filter(cursor__name=name).latest("slot")


def words(response):
    """What a person reads on a page."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.content.decode())).split())


def schedule(settings, worker, tasks, hours=3, away=()):
    """Daily slots would be stale by the real clock, so each task is hourly, and has run up to the current hour."""
    hour = db.now().replace(minute=0, second=0, microsecond=0)
    settings.CELERY_BEAT_SCHEDULE = {
        name: {"task": task.name, "schedule": crontab(0), "args": [SECRET] * task.name.endswith(("fine", "broken"))}
        for name, task in tasks.items()
    }
    beat = SimulatedBeat(settings.CELERY_BEAT_SCHEDULE).tick(hour - timedelta(hours=hours, minutes=-1))
    for ago in reversed(range(hours)):
        if ago not in away:
            beat.tick(hour - timedelta(hours=ago))
            worker.drain()
    keep_alive()


def keep_alive():
    """The rows of a beat and a worker that stay alive, and no slot that falls due while the test runs."""
    now = db.now()
    later = now + timedelta(hours=1)
    Lease.objects.update(expires_at=later)
    Cursor.objects.exclude(next_due=None).update(next_due=later)
    alive = {"deployment": "default", "owner": "default", "armed": ["*"], "started_at": now, "last_seen": later}
    Node.objects.all().delete()
    Node.objects.create(id=Lease.objects.get().node, kind="beat", name="simulated", **alive)
    Node.objects.create(id=uuid4(), kind="beat", name="spare-beat", **alive)
    Node.objects.create(id=uuid4(), kind="worker", name="w1", queues=["celery"], tasks=list(current_app.tasks), **alive)


def claim(run_id, **more):
    """Leave a ticket as a worker's claim does."""
    now = db.now()
    held = {"claimed_at": now, "started_at": now, "lease_until": now + timedelta(hours=1), "fence": 1, "worker": "w1"}
    Ticket.objects.filter(pk=run_id).update(**held, task_id=str(uuid4()), **more)
    return Ticket.objects.get(pk=run_id)


def lose(run_id):
    end(Hold.of(claim(run_id, at_most_once=True)), Ending(Ended.LOST, "Its worker went silent."))


def open_incident(key, name, **more):
    facts = {"cause": "failed", "severity": "critical", "reason": f"{name} failed.", "opened_at": db.now()}
    return Incident.objects.create(**{"deployment": "default", "key": key, "name": name, **facts, **more})
