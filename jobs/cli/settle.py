"""Record that a failed or uncertain run, or many, have been dealt with and need no retry.

Given a job or filters, it counts the runs and asks first. Uncertain runs count only with --state uncertain.
"""

from argparse import ArgumentParser
from typing import Any
from uuid import UUID

from django.core.management.base import BaseCommand

from teei.jobs import operations
from teei.jobs.cli import common, many
from teei.jobs.errors import Refused


def add_arguments(parser: ArgumentParser) -> None:
    many.add_arguments(parser, "settle")
    parser.add_argument("--succeeded", action="store_true", help="an uncertain run did its work; else it is failed")


def handle(command: BaseCommand, **options: Any) -> None:
    def one(run_id: UUID) -> str:
        operations.settle(run_id, succeeded=options["succeeded"], **common.signature(options))
        return f"Run {run_id} is settled."

    if options["succeeded"] and options["state"] != "uncertain" and not common.as_id(options["run"] or ""):
        raise Refused("Only an uncertain run can be settled as succeeded. Add --state uncertain.")
    many.handle(command, "settle", one, options)
