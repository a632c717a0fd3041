"""Real beats and workers of the club project, on the test's own database and broker."""

import os
import pickle
import signal
import subprocess
import sys
from datetime import timedelta
from itertools import count
from pathlib import Path

from teei.jobs import db
from teei.jobs.models import Cursor, Node
from teei.stack import trees
from teei.stack.processes import Command
from tests.support.fork_server import Forked
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]


class Member(Command):
    """Has `.pid`, `.stop()` (SIGTERM, and waits) and `.kill()` (SIGKILL to it and its children)."""

    def _spawn(self, *command, **options):
        # Trials and benchmarks time real starts, and a green pool has to patch Python before anything is imported.
        if "PYTEST_VERSION" not in os.environ or {"gevent", "eventlet"}.intersection(command):
            return super()._spawn(*command, **options)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.touch()
        self._child = Forked(command[command.index("-m") + 1 :], log=self.log, **options)
        return self._child

    def freeze(self):
        trees.send(trees.family(self.pid), signal.SIGSTOP)

    def thaw(self):
        trees.send(trees.family(self.pid), signal.SIGCONT)

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, condition):
        def check():
            assert self.pid, f"{self.name} exited:\n{self.output}"
            return condition()

        until(check, what=f"{self.name} to be ready")
        return self


class Cluster:
    #: The package that has the settings and the Celery app.
    project = "tests.club"

    def __init__(self, folder, database_url, redis_url):
        #: Django settings for every process started from now on. Keyword arguments add to them for one process.
        self.settings = {}
        self.database_url, self.redis_url = database_url, redis_url
        self.members = []
        self._folder, self._numbers = folder, count(1)

    def beat(self, *flags, wait=True, **settings):
        beat = self.celery("beat", "-l", "info", *flags, **settings)
        if wait:
            beat.wait_for(Node.objects.filter(kind="beat", name__endswith=f":{beat.pid}").exists)
        return beat

    def worker(self, *flags, concurrency=2, wait=True, **settings):
        name = f"w{next(self._numbers)}@test"
        quiet = ("--without-mingle", "--without-gossip", "--without-heartbeat")
        worker = self.celery("worker", "-l", "info", "-n", name, "-c", str(concurrency), *quiet, *flags, **settings)
        worker.hostname = name
        if wait:
            worker.wait_for(Node.objects.filter(kind="worker", name=name).exists)
        return worker

    def make_due(self, name):
        """Shift a slow interval so that it has a slot now."""
        cursor = until(Cursor.objects.filter(name=name, next_due__isnull=False).first)
        soon = db.now() + timedelta(seconds=0.2)
        timing = {**cursor.timing, "anchor": soon.isoformat()}
        Cursor.objects.filter(pk=cursor.pk).update(timing=timing, next_due=soon, wake_at=soon)

    def celery(self, command, *flags, **settings):
        return self.start(command, ["celery", "-A", f"{self.project}.celery", command, *flags], settings)

    def manage(self, *arguments, **settings):
        """Start a management command that keeps running."""
        return self.start(arguments[0], ["tests.club.manage", *arguments], settings)

    def run(self, *arguments, **settings):
        """Run a management command to its end."""
        command = [sys.executable, "-m", "tests.club.manage", *arguments]
        return subprocess.run(command, env=self.environment(settings), capture_output=True, text=True, timeout=120)

    def start(self, kind, module_and_arguments, settings):
        command = [sys.executable, "-m", *module_and_arguments]
        member = Member(f"{kind}-{next(self._numbers)}", command, self.environment(settings), self._folder)
        self.members.append(member)
        return member.start()

    def environment(self, settings):
        file = self._folder / f"settings-{next(self._numbers)}.pickle"
        file.write_bytes(pickle.dumps({**self.settings, **settings}))
        return {
            **os.environ,
            "PYTHONPATH": str(ROOT),
            "PYTHONUNBUFFERED": "1",
            "DJANGO_SETTINGS_MODULE": f"{self.project}.settings",
            "CLUB_SETTINGS": str(file),
            "DATABASE_URL": self.database_url,
            "REDIS_URL": self.redis_url,
            "CELERY_BROKER_URL": self.redis_url,
            "CELERY_SKIP_CHECKS": "1",
        }

    def close(self):
        for member in self.members:
            member.kill()
            print(f"--- {member.name} ---\n{member.output[-6000:]}")  # pytest shows this when a test fails.
