"""The real owner and the real worker path, called in the test's own process and at times that the test chooses."""

import json
from base64 import b64decode
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest import mock

from celery import current_app
from celery.app.trace import build_tracer
from django.db.models import F
from django.test import override_settings
from kombu.utils.json import loads

from teei.jobs import db, retention
from teei.jobs.delivery.admission import fleet
from teei.jobs.ledger.nodes import Presence
from teei.jobs.models import Attempt, Lease, Node, Run, Ticket
from teei.jobs.owner.loop import Owner
from teei.jobs.policies import registry
from teei.jobs.schedule import entries, pins, rows
from tests.support import driver
from tests.support.driver import LONG_AGO


def at(text):
    """`at("2026-03-02 14:00")`, in UTC unless it has an offset."""
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def entry(schedule, task="every_slot", **more):
    """An entry of CELERY_BEAT_SCHEDULE for a task, or for one of the club's by its short name."""
    return {"task": getattr(task, "name", f"tests.club.tasks.{task}"), "schedule": schedule, **more}


@contextmanager
def clock_at(moment):
    """What `schedules.set` takes for the database's time, to match a simulated beat's."""
    with mock.patch.object(db, "now", return_value=moment):
        yield


def periodic_tasks():
    return rows.periodic_tasks()


def pinned_table(app):
    return entries.read(app)


class SimulatedBeat:
    """Making another is a restart. Workers go by the real clock, so simulate times in the past."""

    def __init__(self, schedule=None):
        registry.load()
        with override_settings(CELERY_BEAT_SCHEDULE=schedule or {}):
            self.table = pinned_table(current_app._get_current_object())
        self.vanish()
        self.lease = driver.owner_lease("simulated")
        assert self.lease.take()
        self.table.introduce()
        self.owner = Owner(self.lease, self.table, prune=retention.enqueue_if_due)

    def row(self, name):
        return periodic_tasks().get(name=name)

    def stand_by(self, seen):
        """Be listed as a live beat that carries this table."""
        Presence(Node.Kind.BEAT, "simulated", table=self.table.digest).report()
        Node.objects.update(last_seen=seen)

    def overrides(self):
        """How each row differs from the pinned table."""
        return pins.changes(self.table)

    def make_pruning_due(self):
        self.owner._prune_at = 0

    def pass_once(self, now):
        self.owner.make_pass(now)

    def vanish(self):
        Lease.objects.update(expires_at=LONG_AGO)

    def tick(self, now=None):
        """Make passes at `now` until nothing is left to do."""
        now = at(now) if isinstance(now, str) else now or db.now()
        driver.reap(now)
        for _ in range(1000):
            if self.owner.make_pass(now) > 0:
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

    def run_due(self, queue="celery"):
        """Send and run until nothing is due, retries included. Returns the outcomes of the attempts that this ended."""
        with _new_attempts() as outcomes:
            self.drain(queue)
        return outcomes

    def run_next(self, times=1):
        """Run one waiting run, whose message may arrive several times. Returns what `run_due` does."""
        message = self._next("celery")
        with _new_attempts() as outcomes:
            for _ in range(times):
                self.deliver(message)
        return outcomes

    def run_one_message(self, meanwhile=lambda: None):
        """As if no waiting run had had a message, and then only the first. Returns what `run_due` does."""
        self.redis.delete("celery")
        Ticket.objects.exclude(sent_at=None).update(sent_at=None, sends=0)
        driver.send_one()
        message = self.fetch()
        meanwhile()
        with _new_attempts() as outcomes:
            if message:
                self.deliver(message)
        return outcomes

    def send(self):
        return driver.send_ready()

    def lose_messages(self):
        self.redis.flushall()

    def replace_lost_messages(self, after=10, **options):
        """As the owner would that many seconds later. Returns how many it sent."""
        self.age_messages(after)
        return driver.replace_lost_messages(**options)

    def register(self, queues=("celery",), prefetch=200, holds=(), **demand):
        """Be listed as a live worker that knows every task, has fetched the messages `holds`, and takes many more."""
        Node.objects.filter(name="simulated", kind=Node.Kind.WORKER).delete()
        Presence(Node.Kind.WORKER, "simulated", tasks=list(current_app.tasks)).report(
            queues=list(queues),
            holds=[message["headers"]["teei_run"] for message in holds],
            demand={"prefetch": prefetch, "pace": {}, "reached": {}, **demand},
        )
        fleet.forget()

    def reconnect(self):
        driver.disconnect_from_broker()

    def age_messages(self, seconds):
        Ticket.objects.update(sent_at=F("sent_at") - timedelta(seconds=seconds))

    def fetch(self, queue="celery"):
        raw = self.redis.rpop(queue)
        return raw and json.loads(raw)

    def deliver(self, message):
        """Returns the state in which Celery, and so Flower, sees the message end."""
        headers = message["headers"]
        task = current_app.tasks[headers["task"]]
        args, kwargs, embed = loads(b64decode(message["body"]))
        request = {**headers, **embed, "hostname": "simulated", "delivery_info": message["properties"]["delivery_info"]}
        task.__trace__ = build_tracer(task.name, task, app=task.app)
        traced = task.__trace__(headers["id"], args, kwargs, request)
        return traced.info.state if traced.info else "SUCCESS"

    def drain(self, queue="celery"):
        """As `run_due`, but returns Celery's state for each message."""
        states = []
        while message := self._next(queue):
            states.append(self.deliver(message))
            assert len(states) < 5000
        return states

    def _next(self, queue):
        return self.fetch(queue) or (self.send() and self.fetch(queue))


@contextmanager
def _new_attempts():
    ended = Attempt.objects.order_by("ended_at").values_list("run_id", "fence", "outcome")
    before, outcomes = set(ended.all()), []
    yield outcomes
    outcomes += [row[-1] for row in ended.all() if row not in before]


def ledger(name=None):
    """A periodic task's slots as (first slot, outcome or skip reason or None, how many), in order."""
    runs = Run.objects.filter(origin="schedule").order_by("slot")
    runs = runs.filter(cursor__name=name) if name else runs
    return [(run.slot, run.skip or run.outcome, run.slots) for run in runs]
