"""Run past slots of a periodic task, oldest first and one at a time.

Slots that already succeeded, or that have a run which has not ended, are left out.
"""

import json
from argparse import ArgumentParser
from typing import Any
from zoneinfo import ZoneInfo

from django.core.management.base import BaseCommand

from teei.jobs import operations
from teei.jobs.cli import common
from teei.jobs.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="a periodic task")
    parser.add_argument("--from", dest="start", metavar="TIME", required=True, help="in the schedule's time zone")
    parser.add_argument("--to", dest="end", metavar="TIME", required=True, help="included; a date means that whole day")
    parser.add_argument("--dry-run", action="store_true", help="list the slots, and run nothing")
    parser.add_argument("--force", action="store_true", help=f"allow more than {operations.LARGE_BACKFILL} runs")
    parser.add_argument("--json", action="store_true", help="print JSON")
    common.add_signature(parser)


def handle(command: BaseCommand, name: str, start: str, end: str, dry_run: bool, force: bool, **options: Any) -> None:
    task = common.periodic_task(name)
    zone = ZoneInfo(operations.draft_now(task).zone)
    first, last = common.moment(start, zone), common.moment(end, zone, end_of_day=True)
    done = operations.backfill(task, first, last, dry_run=dry_run, force=force, **common.signature(options))
    slots = [slot.astimezone(zone).isoformat() for slot in done.slots]
    if done.warning:
        command.stderr.write(printable(done.warning))
    if options["json"]:
        command.stdout.write(json.dumps({"slots": slots, "left_out": done.left_out, "queued": not dry_run}, indent=2))
        return
    if dry_run and slots:
        command.stdout.write("\n".join(slots))
    verb = "Would queue" if dry_run else "Queued"
    command.stdout.write(f"{verb} {len(slots):,} run(s) of {task.name}, leaving out {done.left_out:,} slot(s).")
