"""Resume a paused periodic task or group.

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


def handle(command: BaseCommand, name: str | None, group: str | None, **options: Any) -> None:
    task = common.periodic_task(name) if name else None
    caveat = operations.resume(task, group=group, **common.signature(options))
    command.stdout.write(printable(caveat or f"Resumed {task.name if task else group}."))
