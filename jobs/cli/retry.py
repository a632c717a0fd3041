"""Retry a run that failed, degraded, was cancelled or is uncertain; or many runs.

It keeps its id, slot and keys, so effects that were committed do not happen again. Given a job or filters, it counts
the runs that ended badly and that nobody has dealt with, and asks before it retries them.
"""

from functools import partial
from typing import Any
from uuid import UUID

from django.core.management.base import BaseCommand

from teei.jobs import operations
from teei.jobs.cli import common, many
from teei.jobs.reports import live

add_arguments = partial(many.add_arguments, verb="retry")


def handle(command: BaseCommand, **options: Any) -> None:
    def one(run_id: UUID) -> str:
        operations.retry(run_id, **common.signature(options))
        return f"Run {run_id} will be attempted again. {live.held_by_pause(run_id)}".strip()

    many.handle(command, "retry", one, options)
