import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import django
from django.core.management import call_command

from teei.stack import environment
from teei.stack.processes import Command, Process
from teei.stack.servers import Postgres, Redis
from teei.stack.terminal import say
from teei.verify.report import Report


def verify() -> Report:
    """Always on servers of its own, whatever DATABASE_URL says, and with nothing left behind."""
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="teei-verify-")))
        say("Starting a private PostgreSQL and Redis, a beat and a worker")
        postgres = running.enter_context(Postgres(folder, options=["fsync=off"]))
        redis = running.enter_context(Redis(folder, persist=False))
        _set_up_django(postgres.url, redis.url)

        beat = _celery(folder, "beat")
        worker = _celery(folder, "worker", "--concurrency=4", "--without-mingle")
        for process in (beat, worker):
            running.callback(process.kill)
            process.start()

        from teei.verify.trials import Trials  # Jobs can be defined only once there are settings.

        return Trials(worker, lambda: _require_running(postgres, redis, beat, worker)).run()


def _set_up_django(database_url: str, redis_url: str) -> None:
    environment.forget_other_brokers()
    os.environ.update(
        environment.this_python(),
        DJANGO_SETTINGS_MODULE="teei.verify.settings",
        DATABASE_URL=database_url,
        REDIS_URL=redis_url,
    )
    django.setup()
    call_command("migrate", verbosity=0)


def _celery(folder: Path, name: str, *options: str) -> Command:
    command = [sys.executable, "-m", "celery", "--app=teei.verify.celery", name, *options]
    return Command(name, command, os.environ, folder / "logs")


def _require_running(*processes: Process) -> None:
    for process in processes:
        if not process.pid:
            raise process.failure("stopped")
