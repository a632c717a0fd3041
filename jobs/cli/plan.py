"""Show what CELERY_BEAT_SCHEDULE would change, what fires next, what collides, and what really fired.

It changes nothing, and needs no beat. Times are in the project's time zone.
"""

import json
from argparse import ArgumentParser
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone

from teei.jobs import db
from teei.jobs.cli import common
from teei.jobs.compat.tasks import this_app
from teei.jobs.errors import Refused
from teei.jobs.reports.plan.report import report
from teei.jobs.text import some

COLLISIONS_SHOWN = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="exit with 1 if the rows differ from the pinned table")
    parser.add_argument("--days", type=float, default=7, help="how much history to compare (default: 7)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def handle(command: BaseCommand, check: bool, days: float, **options: Any) -> None:
    if not 0 <= days <= 3660:
        raise Refused("--days takes a number from 0 to 3660.")
    plan = report(this_app(), db.now(), timedelta(days=days))
    if options["json"]:
        command.stdout.write(json.dumps(plan, cls=DjangoJSONEncoder, indent=2))
    else:
        _print(command, plan, days)
    if check and plan["drift"]:
        raise Refused(
            f"The rows differ from CELERY_BEAT_SCHEDULE: {len(plan['changes'])} change(s) not applied, "
            f"{len(plan['overrides'])} override(s). Beat applies changes; the admin resets overrides."
        )


def _print(command: BaseCommand, plan: dict[str, Any], days: float) -> None:
    def section(title: str, header: Sequence[str], lines: Sequence[Sequence[object]]) -> None:
        command.stdout.write(command.style.MIGRATE_HEADING(title))
        if lines:
            common.print_table(command, header, lines)
        command.stdout.write("\n" if lines else "None.\n\n")

    section("Changes that beat would make", ("NAME", "ACTION", "DETAIL"), [_change(c) for c in plan["changes"]])
    section(
        "Overrides that it would keep",
        ("NAME", "FIELD", "PINNED", "ROW"),
        [tuple(override.values()) for override in plan["overrides"]],
    )
    section(
        f"Next firings ({timezone.get_current_timezone_name()})",
        ("NAME", "STATUS", "NEXT", "THEN", "SCHEDULE"),
        [_task(task) for task in plan["tasks"]],
    )
    collisions = [_collision(collision) for collision in plan["collisions"][:COLLISIONS_SHOWN]]
    if (more := len(plan["collisions"]) - COLLISIONS_SHOWN) > 0:
        collisions.append(("", "", f"and {more} smaller set(s), which --json lists"))
    if plan["every_minute"]:
        collisions.append((len(plan["every_minute"]), "every minute", some(plan["every_minute"], 8)))
    section("Minutes that tasks share in the next 24 hours", ("TASKS", "AT", "NAMES"), collisions)
    section(
        f"Declared slots against the ledger, over {days:g} day(s)",
        ("NAME", "SINCE", "DECLARED", "RAN", "MISSING", "UNDECLARED", "SKIPPED"),
        [_record(record) for record in plan["history"]],
    )


def _change(change: dict[str, Any]) -> tuple[str, ...]:
    details = (
        f"{name}: {values['to']}" if change["action"] == "create" else f"{name}: {values['from']} -> {values['to']}"
        for name, values in change["fields"].items()
    )
    return change["name"], change["action"], change["problem"] or "; ".join(details)


def _task(task: dict[str, Any]) -> tuple[str, ...]:
    first, second = [*task["next"], None, None][:2]
    return task["name"], task["status"], common.when(first), common.when(second), task["problem"] or task["schedule"]


def _collision(collision: dict[str, Any]) -> tuple[object, ...]:
    minutes = [f"{timezone.localtime(minute):%H:%M}" for minute in collision["minutes"]]
    return len(collision["names"]), some(minutes, 3), some(collision["names"], 8)


def _record(record: dict[str, Any]) -> tuple[object, ...]:
    skipped = ", ".join(f"{count} {reason}" for reason, count in record["skipped"].items())
    counts = (record[key] for key in ("declared", "ran", "missing", "undeclared"))
    return record["name"], common.when(record["since"]), *counts, skipped or 0
