"""Stop a run and its children gently.

What they have in flight may commit, and they start nothing new. They then end as cancelled, and `jobs retry` goes on
from there. `jobs cancel` does not wait.
"""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from teei.jobs import operations
from teei.jobs.cli import common
from teei.jobs.errors import Refused
from teei.jobs.models import Run


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id")
    common.add_signature(parser)


def handle(command: BaseCommand, run: str, **options: Any) -> None:
    if not (run_id := common.as_id(run)):
        raise Refused(f"{run!r} is not a run's id. `jobs list NAME` shows the runs of a periodic task or a job.")
    operations.stop(run_id, **common.signature(options))
    if Run.objects.filter(pk=run_id, outcome=None).exists():
        command.stdout.write(f"Run {run_id} is stopping. It ends once what is in flight has committed.")
    else:
        command.stdout.write(f"Run {run_id} has stopped.")
