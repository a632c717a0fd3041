"""Cancel a run that is waiting or running; or many runs.

A worker that is running it can commit nothing more, and interrupts its code within seconds, unless its pool is threads
or eventlet. What it has already committed stays. Given a job or filters, it counts the runs and asks first. Runs that
come after the count stay, so pause a job that enqueues itself before you cancel its runs.
"""

from functools import partial
from typing import Any
from uuid import UUID

from django.core.management.base import BaseCommand

from teei.jobs import operations
from teei.jobs.cli import common, many

add_arguments = partial(many.add_arguments, verb="cancel")


def handle(command: BaseCommand, **options: Any) -> None:
    def one(run_id: UUID) -> str:
        operations.cancel(run_id, **common.signature(options))
        return f"Run {run_id} is cancelled."

    many.handle(command, "cancel", one, options)
