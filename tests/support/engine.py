"""The real owner and the real worker path, called in the test's own process and at times that the test chooses."""

import json
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from celery import current_app
from celery.app.trace import build_tracer
from django.db.models import F
from django.test import override_settings
from kombu.utils.json import loads

from teei.jobs import db, registry
from teei.jobs.delivery import dispatch
from teei.jobs.delivery.bell import bell
from teei.jobs.ledger import claiming, ending
from teei.jobs.models import Ended, Lease, Node, Run, Ticket
from teei.jobs.owner import entries, rows
from teei.jobs.owner.lease import OwnerLease
from teei.jobs.owner.owner import Owner
from teei.jobs.presence import Presence
from teei.jobs.worker import hooks

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


def at(text):
    """`at("2026-03-02 14:00")`, in UTC unless it has an offset."""
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def entry(schedule, task="every_slot", **more):
    """An entry of CELERY_BEAT_SCHEDULE for a task, or for one of the club's by its short name."""
    return {"task": getattr(task, "name", f"tests.club.tasks.{task}"), "schedule": schedule, **more}


def drop_index(name):
    """For a negative control, in a test whose transaction is rolled back."""
    with db.connection().cursor() as cursor:
        cursor.execute(f"DROP INDEX {name}")


def claim(run_id, task):
    """Take a run as a worker would, and go no further: the attempt is then under way."""
    return claiming.claim(run_id, registry.policy(task.name), worker="elsewhere", task_id=str(uuid4()))


def succeed(hold):
    assert ending.end(hold, ending.Ending(Ended.SUCCEEDED))


class SimulatedBeat:
    """Making another is a restart. Workers go by the real clock, so simulate times in the past."""

    def __init__(self, schedule=None):
        registry.load()
        with override_settings(CELERY_BEAT_SCHEDULE=schedule or {}):
            self.table = entries.read(current_app._get_current_object())
        self.vanish()
        self.lease = OwnerLease(uuid4(), "simulated")
        assert self.lease.take()
        self.table.introduce()
        self.owner = Owner(self.lease, self.table)

    def row(self, name):
        return rows.periodic_tasks().get(name=name)

    def stand_by(self, seen):
        """Be listed as a live beat that carries this table."""
        Presence(Node.Kind.BEAT, "simulated", table=self.table.digest).report()
        Node.objects.update(last_seen=seen)

    def vanish(self):
        Lease.objects.update(expires_at=LONG_AGO)

    def tick(self, now=None):
        """Make passes at `now` until nothing is left to do."""
        now = at(now) if isinstance(now, str) else now or db.now()
        for _ in range(1000):
            if self.owner.make_pass(now, LONG_AGO) > 0:
                return self
        raise AssertionError(f"The owner never comes to rest at {now}")

    def run_through(self, start, end, step=timedelta(minutes=1), after_each=None):
        now, end = (at(moment) if isinstance(moment, str) else moment for moment in (start, end))
        while now <= end:
            self.tick(now)
            if after_each:
                after_each()
            now += step
        return self


class SimulatedWorker:
    """Takes real messages from Redis and passes them to Celery's own tracer."""

    def __init__(self, redis_client):
        self.redis = redis_client

    def send(self):
        """What the owner's courier does."""
        return sum(dispatch.offer(lane) for lane in set(Ticket.objects.values_list("lane", flat=True)))

    def register(self):
        """Be listed as a live worker that knows every task."""
        Presence(Node.Kind.WORKER, "simulated", tasks=list(current_app.tasks)).report(queues=["celery"])

    def reconnect(self):
        bell.close()

    def age_messages(self, seconds):
        Ticket.objects.update(sent_at=F("sent_at") - timedelta(seconds=seconds))

    def fetch(self, queue="celery"):
        raw = self.redis.rpop(queue)
        return raw and json.loads(raw)

    def deliver(self, message):
        """Returns the state in which Celery, and so Flower, sees the message end."""
        headers = message["headers"]
        task = current_app.tasks[headers["task"]]
        hooks._hook(task)
        args, kwargs, embed = loads(b64decode(message["body"]))
        request = {**headers, **embed, "hostname": "simulated", "delivery_info": message["properties"]["delivery_info"]}
        traced = build_tracer(task.name, task, app=task.app)(headers["id"], args, kwargs, request)
        return traced.info.state if traced.info else "SUCCESS"

    def drain(self, queue="celery"):
        """Run everything that is due, retries included. Returns the states."""
        states = []
        while (message := self.fetch(queue)) or (self.send() and (message := self.fetch(queue))):
            states.append(self.deliver(message))
            assert len(states) < 5000
        return states


def ledger(name=None):
    """A periodic task's slots as (first slot, outcome or skip reason or None, how many), in order."""
    runs = Run.objects.filter(origin="schedule").order_by("slot")
    runs = runs.filter(cursor__name=name) if name else runs
    return [(run.slot, run.skip or run.outcome, run.slots) for run in runs]
