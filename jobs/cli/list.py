"""List periodic tasks and jobs, or the latest runs of one.

Times are in the project's time zone.
"""

import json
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand
from django.core.serializers.json import DjangoJSONEncoder

from teei.jobs import db, registry
from teei.jobs.cli import common
from teei.jobs.errors import Refused
from teei.jobs.models import Alias, Cursor, Marker, Origin, Pause, Run
from teei.jobs.owner import cursors, rows
from teei.jobs.text import suggest


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a periodic task or a job, to list its runs")
    parser.add_argument("--limit", type=int, default=20, help="how many runs to list (default: 20)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def handle(command: BaseCommand, name: str | None, limit: int, **options: Any) -> None:
    found = _runs(name, max(limit, 0)) if name else _tasks()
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


def _tasks() -> list[dict[str, Any]]:
    now = db.now()
    markers, pauses = Marker.objects.in_bulk(), list(Pause.reaching_past(now))
    known = {cursor.periodic_task_id: cursor for cursor in Cursor.objects.exclude(periodic_task=None)}

    def describe(name: str, job: str, subject: str, cursor: Cursor | None = None) -> dict[str, Any]:
        marker, table = markers.get(subject) or Marker(), cursor and cursor.timetable
        paused = any(pause.covers(cursor.pk if cursor else None, registry.policy(job).group) for pause in pauses)
        return {
            "name": name,
            "job": job,
            "schedule": table.words() if table else None,
            "status": _status(job, cursor, paused),
            "problem": (cursor and cursor.problem) or None,
            **{key: getattr(marker, key) for key in ("last_run", "last_outcome", "last_success")},
            "next_due": cursor and cursor.next_due,
        }

    found = []
    for row in rows.read():
        cursor = known.get(row.id) or Cursor(position=now, since=now)
        cursors.read(cursor, row, now)
        found.append(describe(cursor.name, cursor.job, Marker.of_cursor(cursor.pk), cursor))
    unscheduled = registry.jobs().keys() - {registry.policy(task["job"]).name for task in found}
    return sorted(found, key=lambda task: task["name"]) + [
        describe(n, n, Marker.of_job(n)) for n in sorted(unscheduled)
    ]


def _status(job: str, cursor: Cursor | None, paused: bool) -> str:
    policy = registry.policy(job)
    if cursor and not cursor.enabled:
        return "retired" if cursor.retired_at else "disabled"
    if cursor and cursor.problem:
        return "broken"
    if policy.belongs_here and policy.refusal:
        return "disarmed"
    return "paused" if paused else "scheduled" if cursor else "on demand"


def _runs(typed: str, limit: int) -> list[dict[str, Any]]:
    runs = Run.objects.select_related("ticket")
    if name := common.choose(typed, common.task_names()):
        of_task = runs.filter(cursor__periodic_task__name=name).order_by("-slot")
        origins = ([Origin.SCHEDULE], [Origin.MANUAL, Origin.BACKFILL])  # Each has its own index.
        found = [run for origin in origins for run in of_task.filter(origin__in=origin)[:limit]]
    elif name := common.choose(typed, registry.jobs()):
        found = [run for job in Alias.family(name) for run in runs.filter(job=job).order_by("-created_at")[:limit]]
    else:
        raise Refused(f"Nothing is called {typed!r}.{suggest(typed, [*common.task_names(), *registry.jobs()])}")
    return [_describe_run(run) for run in sorted(found, key=lambda run: run.slot, reverse=True)[:limit]]


def _describe_run(run: Run) -> dict[str, Any]:
    ticket = getattr(run, "ticket", None)
    return {
        **{key: getattr(run, key) for key in ("id", "slot", "slots", "origin", "reason")},
        "outcome": run.outcome or ("running" if ticket and ticket.claimed_at else "waiting"),
        "attempts": ticket.attempt - (not ticket.claimed_at) if ticket else run.last_attempt,
    }
