"""Release 1, out of git history, and this checkout: each can start beats and workers, enqueue, and run commands."""

import json
import select
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from uuid import UUID

from teei.jobs.models import Node
from teei.stack.processes import PATIENCE
from tests.support.cluster import ROOT, Cluster, Member

RELEASE_1 = "b83af213a7dfdde9231f8acf9c00e5f3902e0217"
HERE = Path(__file__).parent


def task_name(job):
    return f"tests.upgrade.tasks.{job}"


#: Written for release 1. An upgrade needs no change to them.
SETTINGS = {
    "INSTALLED_APPS": [
        "django.contrib.contenttypes",
        "django.contrib.auth",
        "django_celery_beat",
        "jobs",
        "health",
        "tests.club",
    ],
    "CELERY_BEAT_SCHEDULER": "jobs.beat.Scheduler",
    "CELERY_IMPORTS": ["tests.upgrade.tasks"],
    "CELERY_TASK_ROUTES": ["tests.upgrade.tasks.route"],
    "JOBS_LANES": {"single": 1},
}


def unpack_release_1(folder):
    wanted = ("jobs", "health", "tests/__init__.py", "tests/club")
    archive = subprocess.run(["git", "archive", RELEASE_1, *wanted], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"Release 1 needs the whole history (git fetch --unshallow): {archive.stderr}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    (folder / "tests/upgrade").mkdir()
    for file in ("__init__.py", "tasks.py", "console.py"):
        shutil.copy(HERE / file, folder / "tests/upgrade")
    return folder


def ready(*members):
    """Wait for beats and workers, which start side by side."""
    for member in members:
        member.wait_for(member.node.exists).assert_release()
    return members


class Process(Member):
    """Python and Celery both import from the working directory first, so it runs in its release's own."""

    def __init__(self, release, name, command, env, logs):
        super().__init__(name, command, env, logs)
        self.release = release

    def _spawn(self, *command, **options):
        return super()._spawn(*command, cwd=self.release.root, **options)

    def assert_release(self):
        assert f"jobs is imported from {self.release.root}." in self.output

    @cached_property
    def node(self):
        return Node.objects.filter(name__endswith=getattr(self, "hostname", f":{self.pid}"))


class Console(Process):
    def start(self):
        with self.log.open("ab") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
            self._child = subprocess.Popen(
                self.command, env=self.env, cwd=self.release.root, start_new_session=True, **pipes
            )
        return self

    def ask(self, **request):
        self._child.stdin.write(f"{json.dumps(request)}\n".encode())
        answer = select.select([self._child.stdout], [], [], PATIENCE)[0] and self._child.stdout.readline()
        assert answer, f"{self.name} did not answer {request}:\n{self.output}"
        self.assert_release()
        return json.loads(answer)

    def kill(self):
        child = self._child
        super().kill()
        if child:
            child.stdin.close()
            child.stdout.close()


class Release(Cluster):
    """Its workers are called after it, and also consume a queue of that name, which the other's do not."""

    def __init__(self, name, root, folder, database_url, redis_url):
        folder.mkdir()
        super().__init__(folder, database_url, redis_url)
        self.name, self.root = name, root.resolve()
        self.settings.update(SETTINGS)
        self._console = self.start("console", ["tests.upgrade.console"], {}, Console)

    def beat(self, **settings):
        return super().beat(wait=False, **settings)

    def worker(self, concurrency=2, **settings):
        name = f"{self.name}-{next(self._numbers)}@test"
        flags = ("-n", name, "-Q", f"celery,side,{self.name}")
        worker = super().worker(*flags, concurrency=concurrency, wait=False, **settings)
        worker.hostname = name
        return worker

    def enqueue(self, job, *args, **options):
        """A job of tasks.py, with a `queue`, or what `using` takes. Returns the id of the run."""
        return UUID(self._console.ask(do="enqueue", job=job, args=args, **options))

    def schedule(self, name, job, every):
        return self._console.ask(do="schedule", name=name, job=job, every=every)

    def command(self, *arguments):
        """Returns what a management command printed."""
        return self._console.ask(do="command", arguments=list(map(str, arguments)))

    def start(self, kind, module_and_arguments, settings, process=Process):
        name, command = f"{self.name}-{kind}-{next(self._numbers)}", [sys.executable, "-m", *module_and_arguments]
        env = {**self.environment(settings), "PYTHONPATH": str(self.root)}
        self.members.append(process(self, name, command, env, self._folder))
        return self.members[-1].start()
