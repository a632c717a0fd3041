"""Pause a periodic task or a group.

Its slots are recorded as skipped, and its runs that have not started wait. A run under way finishes its attempt.
"""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand
from django.utils import timezone

from teei.jobs import operations
from teei.jobs.cli import common
from teei.jobs.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    add_scope(parser)
    parser.add_argument("--until", metavar="TIME", help="resume by itself then, as in '2026-03-29 14:30'")


def add_scope(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a periodic task")
    parser.add_argument("--group", help="every job in this group instead")
    common.add_signature(parser)


def handle(command: BaseCommand, name: str | None, group: str | None, until: str | None, **options: Any) -> None:
    task = common.periodic_task(name) if name else None
    end = common.moment(until, timezone.get_current_timezone()) if until else None
    caveat = operations.pause(task, group=group, until=end, **common.signature(options))
    done = f"Paused {task.name if task else group} until {common.when(end) if end else 'it is resumed'}."
    command.stdout.write(printable(caveat or done))
