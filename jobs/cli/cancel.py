"""Cancel a run that is waiting or running.

A worker that is running it can commit nothing more, and interrupts its code within seconds, unless its pool is threads
or eventlet. What it has already committed stays.
"""

from typing import Any

from django.core.management.base import BaseCommand

from teei.jobs import operations
from teei.jobs.cli import common

add_arguments = common.add_run


def handle(command: BaseCommand, run: str, **options: Any) -> None:
    operations.cancel(common.run_id(run), **common.signature(options))
    command.stdout.write(f"Run {common.run_id(run)} is cancelled.")
