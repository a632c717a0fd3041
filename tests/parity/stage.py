"""Plays the scenarios once, with a real beat and a real worker: stock's, or ours."""

import json
from base64 import b64decode
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

from celery import Celery
from django.db import connection
from django.utils import timezone
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from teei.jobs.models import Node, Run
from tests.parity.scenarios import SCENARIOS
from tests.support import driver
from tests.support.cluster import Cluster
from tests.support.waiting import until

APPS = ["django.contrib.contenttypes", "django_celery_beat"]
STOCK = {"INSTALLED_APPS": APPS, "CELERY_BEAT_SCHEDULER": "django_celery_beat.schedulers:DatabaseScheduler"}
OURS = {
    "INSTALLED_APPS": [*APPS, "teei.jobs", "teei.health"],
    "CELERY_BEAT_SCHEDULER": "teei.jobs.beat.Scheduler",
    "JOBS_ARMED": ["*"],
}
ENDS = ("task_postrun", "task_revoked")
#: These come from the main process, and no `task_postrun` follows.
ENDING_ERRORS = ("WorkerLostError", "TimeLimitExceeded")


@dataclass(frozen=True)
class SetUp:
    #: Or "eager", which has no worker.
    pool: str = "prefork"
    backend: str = "redis"
    #: Whether to play the scenarios that take seconds.
    patience: bool = False

    def __str__(self):
        return f"{self.pool}-{self.backend}" + "-patiently" * self.patience

    @property
    def whole(self):
        """Stands for a scenario's name in the facts that belong to none."""
        return "stored-results" if self.backend == "django-db" else "expiring-results"

    @property
    def scenarios(self):
        has = {
            "worker": self.pool != "eager",
            "prefork": self.pool == "prefork",
            "chords": self.backend in ("redis", "django-db"),
            "patience": self.patience,
        }
        return [each for each in SCENARIOS if all(has[need] for need in each.needs)]


class Stage(Cluster):
    project = "tests.parity.project"

    def __init__(self, cluster, broker, folder, set_up, *, is_ours):
        folder.mkdir()
        super().__init__(folder, cluster.database_url, cluster.redis_url)
        self.broker, self.set_up, self.is_ours = broker, set_up, is_ours
        self.lines, self.events, self._scenario_of = [], [], {}
        diary = folder / "diary"
        diary.touch()
        Path(f"{diary}.taken").touch()
        self._diary = diary.open("rb")
        backend = {"redis": self.redis_url, "rpc": "rpc://", "none": None}.get(set_up.backend, set_up.backend)
        self.settings = {
            **(OURS if is_ours else STOCK),
            "DIARY": str(diary),
            "CELERY_RESULT_BACKEND": backend,
            "CELERY_TASK_ALWAYS_EAGER": set_up.pool == "eager",
        }
        if set_up.backend == "django-db":
            self.settings["INSTALLED_APPS"] = [*self.settings["INSTALLED_APPS"], "django_celery_results"]
        self._app = Celery(broker=self.redis_url, set_as_current=False, fixups=[])
        self.control = self._app.control
        driver.forget_everything()
        broker.flushall()

    def play(self):
        scenarios = self.set_up.scenarios
        if self.set_up.backend == "django-db":
            migrated = self.run("migrate", "django_celery_results")
            assert migrated.returncode == 0, migrated.stderr
        with self.broker.pubsub(ignore_subscribe_messages=True) as self._listener:
            self._listener.psubscribe("*celeryev*")
            worker = self.set_up.pool != "eager" and self._start_worker()
            self._make_rows(scenarios)
            beat = self.beat(wait=False)
            for each in scenarios:
                if each.meanwhile:
                    self.wait_for(lambda name=each.name: self._has_been_sent(name), f"{each.name} to be sent")
                    each.meanwhile(self, each.name)
            if worker:
                assert self.control.add_consumer("held", reply=True, limit=1, timeout=60)
            for each in scenarios:
                self.wait_for(lambda each=each: self._is_over(each), f"{each.name} to end")
            if worker:
                self.wait_for(self._worker_is_idle)
            for member in filter(None, (beat, worker)):
                member.stop()
            self.broker.publish("celeryev", "the end")
            while (data := until(self._listener.get_message)["data"]) != b"the end":
                body = json.loads(b64decode(json.loads(data)["body"]))
                self.events += body if isinstance(body, list) else [body]
        self._read()

    def close(self):
        super().close()
        self._diary.close()
        self._app.close()

    def wait_for(self, condition, what=None):
        def check():
            assert all(member.pid for member in self.members), "A process has exited."
            self._read()
            return condition()

        return until(check, what=what)

    def saw(self, name, what=None):
        return [line for line in self.lines if line["scenario"] == name and what in (None, line["what"])]

    def first_id(self, name):
        return self.saw(name, "before_task_publish")[0]["id"]

    def runs(self, name):
        return Run.objects.filter(cursor__name=name)

    def has_ended(self, name):
        return not self.runs(name).filter(outcome=None).exists()

    def raw_message(self, name):
        return next((raw for raw in self.broker.lrange("held", 0, -1) if self.first_id(name).encode() in raw), None)

    def message(self, name):
        return json.loads(self.raw_message(name))

    def push(self, message, first=False):
        message["properties"]["delivery_tag"] = str(uuid4())
        (self.broker.rpush if first else self.broker.lpush)("held", json.dumps(message))

    def result(self, task_id):
        """What the result backend holds."""
        if self.set_up.backend == "django-db":
            with connection.cursor() as cursor:
                cursor.execute("SELECT to_jsonb(r) - 'id' FROM django_celery_results_taskresult r")
                rows = [json.loads(row) for (row,) in cursor.fetchall()]
            return next((row for row in rows if row["task_id"] == task_id), None)
        return json.loads(self.broker.get(f"celery-task-meta-{task_id}") or "null")

    def _start_worker(self):
        worker = self.worker("-P", self.set_up.pool, "-Q", "celery,other,news", concurrency=2, wait=False)
        (ready,) = self.wait_for(lambda: self.saw(None, "ready"))
        assert ready["details"]["has_teei"] == self.is_ours
        self.wait_for(lambda: not self.is_ours or Node.objects.filter(kind="worker").exists())
        return worker

    def _make_rows(self, scenarios):
        hourly, self.slot = IntervalSchedule.objects.create(every=1, period="hours"), timezone.now()
        for each in scenarios:
            columns = {"interval": hourly, "last_run_at": self.slot - timedelta(hours=1), "total_run_count": 0}
            columns |= each.row() if callable(each.row) else each.row
            PeriodicTask.objects.create(name=each.name, task=each.task, args=json.dumps(each.args), **columns)
        self.rows_before = {row["name"]: row for row in PeriodicTask.objects.values()}

    def _read(self):
        while (raw := self._diary.readline()).endswith(b"\n"):
            line = json.loads(raw)
            known = self._scenario_of.get(line["id"]) or self._scenario_of.get(line["inside"])
            line["scenario"] = known or line["scenario"]
            if line["id"] and line["scenario"]:
                self._scenario_of[line["id"]] = line["scenario"]
            self.lines.append(line)
        self._diary.seek(-len(raw), 1)

    def _has_been_sent(self, name):
        is_held = self.rows_before[name]["queue"] == "held"
        return self.saw(name, "after_task_publish") and (not is_held or self.raw_message(name))

    def _is_over(self, scenario):
        if scenario.is_over and not scenario.is_over(self, scenario.name):
            return False
        if scenario.facts and scenario.is_over:
            return True
        lines = self.saw(scenario.name)
        begun = [line for line in lines if line["what"] in ("before_task_publish", "lock refused")]
        if self.set_up.pool == "eager":
            begun = [line for line in lines if line["what"] in ("task_prerun", "lock refused")]
        ended = [
            line
            for line in lines
            if line["what"] in (*ENDS, "lock refused")
            or (line["what"] == "task_failure" and line["details"]["error"] in ENDING_ERRORS)
        ]
        return begun and len(ended) >= len(begun) and (not self.is_ours or self.has_ended(scenario.name))

    def _worker_is_idle(self):
        """It has then dealt with each message, even one that does nothing, and sent its events."""
        ask = self.control.inspect(limit=1, timeout=60)
        is_empty = not self.broker.llen("held")
        return is_empty and not any(tasks for reply in (ask.reserved(), ask.active()) for tasks in reply.values())
