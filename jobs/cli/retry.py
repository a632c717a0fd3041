"""Retry a run that failed, degraded, was cancelled or is uncertain.

It keeps its id, slot and keys, so effects that were committed do not happen again.
"""

from typing import Any

from django.core.management.base import BaseCommand

from teei.jobs import operations
from teei.jobs.cli import common

add_arguments = common.add_run


def handle(command: BaseCommand, run: str, **options: Any) -> None:
    operations.retry(common.run_id(run), **common.signature(options))
    command.stdout.write(f"Run {common.run_id(run)} will be attempted again.")
