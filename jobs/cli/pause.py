"""Pause a periodic task, a job or a group.

Its slots are recorded as skipped, and its runs that have not started wait. A run under way finishes its attempt. A
job's pause holds its enqueued runs too, and those that are enqueued later; it counts what waits, and asks first.
"""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand
from django.utils import timezone
from django_celery_beat.models import PeriodicTask

from teei.jobs import operations
from teei.jobs.cli import common
from teei.jobs.errors import Refused
from teei.jobs.reports import bulks
from teei.jobs.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    add_scope(parser)
    parser.add_argument("--until", metavar="TIME", help="resume by itself then, as in '2026-03-29 14:30'")
    parser.add_argument("--yes", action="store_true", help="pause a job without asking")


def add_scope(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a periodic task or a job")
    parser.add_argument("--job", help="a job, even if a periodic task has the same name")
    parser.add_argument("--origin", type=common.word, default="", help="of a job, only: enqueue, or schedule")
    parser.add_argument("--group", help="every job in this group instead")
    common.add_signature(parser)


def scope(options: dict[str, Any]) -> tuple[PeriodicTask | None, str]:
    """The periodic task or the job. Neither, if it is a group."""
    named = bool(options["name"] or options["job"])
    if named == bool(options["group"]):
        raise Refused("Name either a periodic task, a job or a group.")
    task, job = common.task_or_job(options["name"] or None, options["job"]) if named else (None, "")
    if options["origin"] and not job:
        raise Refused("--origin goes with --job.")
    return task, job


def handle(command: BaseCommand, **options: Any) -> None:
    (task, job), group = scope(options), options["group"]
    end = common.moment(options["until"], timezone.get_current_timezone()) if options["until"] else None
    if not job:
        caveat = operations.pause(task, group=group, until=end, **common.signature(options))
    else:
        command.stdout.write(printable(bulks.pause_would_hold(job, options["origin"])))
        if not (options["yes"] or common.is_agreed(printable(f"Pause {job}?"), "--yes")):
            command.stdout.write("Nothing was done.")
            return
        caveat = operations.pause_job(job, origin=options["origin"], until=end, **common.signature(options))
    done = f"Paused {task.name if task else job or group} until {common.when(end) if end else 'it is resumed'}."
    command.stdout.write(printable(caveat or done))
    if task and bulks.has_enqueued_runs(task.task):
        command.stderr.write(printable(f"The enqueued runs of {task.task} go on. To hold them too, pass --job."))
