"""Record that a failed or uncertain run has been dealt with, and needs no retry."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from teei.jobs import operations
from teei.jobs.cli import common


def add_arguments(parser: ArgumentParser) -> None:
    common.add_run(parser)
    parser.add_argument("--succeeded", action="store_true", help="an uncertain run did its work; else it is failed")


def handle(command: BaseCommand, run: str, succeeded: bool, **options: Any) -> None:
    operations.settle(common.run_id(run), succeeded=succeeded, **common.signature(options))
    command.stdout.write(f"Run {common.run_id(run)} is settled.")
