"""A deployment at a time of the test's choosing: the real owner and worker code, and their rows of nodes."""

from datetime import timedelta
from uuid import uuid4

from celery import current_app
from celery.schedules import crontab

from teei.health.verdicts import assess
from teei.jobs.models import Lease, Node
from teei.jobs.reports import snapshot
from tests.support import driver
from tests.support.engine import SimulatedBeat, at

DAILY, HOURLY, MINUTELY = crontab(0, 14), crontab(0), crontab()


def entry(schedule=DAILY, task="tests.club.tasks.note", **more):
    return {"task": getattr(task, "name", task), "schedule": schedule, **more}


def instant(time):
    """`"14:00"` is on Monday, 2 March 2026."""
    if isinstance(time, str):
        return at(time if "-" in time else f"2026-03-02 {time}")
    return time or driver.now()


class Scene:
    def __init__(self, monkeypatch, worker):
        self.monkeypatch, self.worker = monkeypatch, worker
        self.beat = None

    def pin(self, **schedule):
        self.monkeypatch.setitem(current_app.conf.changes, "CELERY_BEAT_SCHEDULE", schedule)
        return self

    def start(self, time="10:00", workers=True, **schedule):
        self.pin(**schedule)
        self.now = instant(time)
        self.restart_beat()
        if workers:
            self.add_worker()
        return self.tick(time)

    def node(self, kind, name, **facts):
        here = {"id": uuid4(), "deployment": "default", "owner": "default", "armed": ["*"]}
        return Node.objects.create(kind=kind, name=name, started_at=self.now, last_seen=self.now, **{**here, **facts})

    def add_worker(self, name="w1@test", **facts):
        return self.node("worker", name, **{"queues": ["celery"], "tasks": sorted(current_app.tasks), **facts})

    def restart_beat(self):
        self.beat = SimulatedBeat(current_app.conf.beat_schedule)
        Lease.objects.update(acquired_at=self.now)
        self.node("beat", "simulated", id=Lease.objects.get().node)

    def stop_beat(self):
        Node.objects.filter(kind="beat").update(stopped=True)
        self.beat = None

    def stop_workers(self):
        Node.objects.filter(kind="worker").update(stopped=True)

    def tick(self, time=None):
        """Time passes. Whatever is alive reports, and the owner does what is due."""
        self.now = instant(time)
        Node.objects.filter(stopped=False).update(last_seen=self.now)
        if self.beat:
            self.beat.tick(self.now)
            Lease.objects.update(last_seen=self.now, expires_at=self.now + timedelta(seconds=10))
        return self

    def run(self, *times):
        for time in times:
            self.tick(time)
            self.worker.run_due()
        return self

    def assess(self, time=None):
        self.tick(time)
        return assess(snapshot.take(self.now))

    def verdict(self, name, time=None):
        name = getattr(name, "name", name)
        (found,) = (verdict for verdict in self.assess(time).verdicts if verdict.name == name)
        return found


def gist(verdict):
    return verdict.state, verdict.severity, verdict.cause
