"""List periodic tasks and jobs, or the latest runs of one.

Times are in the project's time zone.
"""

import json
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand
from django.core.serializers.json import DjangoJSONEncoder

from teei.jobs.cli import common
from teei.jobs.errors import Refused
from teei.jobs.policies import registry
from teei.jobs.reports import listing
from teei.jobs.text import suggest


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a periodic task or a job, to list its runs")
    parser.add_argument("--limit", type=int, default=20, help="how many runs to list (default: 20)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def handle(command: BaseCommand, name: str | None, limit: int, **options: Any) -> None:
    found = _runs(name, min(max(limit, 0), sys.maxsize)) if name else listing.tasks()
    if options["json"]:
        command.stdout.write(json.dumps(found, cls=DjangoJSONEncoder, indent=2))
    elif name:
        header = ("RUN", "SLOT", "ORIGIN", "OUTCOME", "ATTEMPTS", "REASON")
        lines = [(r["id"], common.when(r["slot"]), r["origin"], _outcome(r), r["attempts"], r["reason"]) for r in found]
        common.print_table(command, header, lines)
    else:
        columns = ("NAME", "SCHEDULE", "STATUS", "LAST RUN", "OUTCOME", "LAST SUCCESS", "NEXT DUE")
        common.print_table(command, columns, map(_line, found))
        for task in found:
            if task["problem"]:
                command.stdout.write(f"\n{task['name']!r} is broken: {task['problem']}")


def _line(task: dict[str, Any]) -> tuple[str, ...]:
    last_run, last_success, next_due = (common.when(task[key]) for key in ("last_run", "last_success", "next_due"))
    return (
        task["name"],
        task["schedule"] or "-",
        task["status"],
        last_run,
        task["last_outcome"] or "-",
        last_success,
        next_due,
    )


def _outcome(run: dict[str, Any]) -> str:
    return run["outcome"] + (f" ({run['slots']:,} slots)" if run["slots"] > 1 else "")


def _runs(typed: str, limit: int) -> list[dict[str, Any]]:
    if name := common.choose(typed, common.task_names()):
        return listing.runs_of_task(name, limit)
    if name := common.choose(typed, registry.jobs()):
        return listing.runs_of_job(name, limit)
    raise Refused(f"Nothing is called {typed!r}.{suggest(typed, [*common.task_names(), *registry.jobs()])}")
