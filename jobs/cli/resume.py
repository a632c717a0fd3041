"""Resume a paused periodic task, job or group.

It next runs at its next slot. To run the slots that it skipped, backfill them.
"""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from teei.jobs import operations
from teei.jobs.cli import common, pause
from teei.jobs.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    pause.add_scope(parser)


def handle(command: BaseCommand, **options: Any) -> None:
    (task, job), group = pause.scope(options), options["group"]
    if job:
        caveat = operations.resume_job(job, origin=options["origin"], **common.signature(options))
    else:
        caveat = operations.resume(task, group=group, **common.signature(options))
    command.stdout.write(printable(caveat or f"Resumed {task.name if task else job or group}."))
