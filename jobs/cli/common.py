"""Reading what people type, and printing what they asked for."""

import getpass
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from datetime import datetime, time, timedelta, tzinfo
from uuid import UUID

from dateutil import parser as dates
from django.core.management.base import BaseCommand
from django.utils import timezone
from django_celery_beat.models import PeriodicTask

from teei.jobs.errors import Refused
from teei.jobs.schedule.rows import periodic_tasks
from teei.jobs.text import printable, suggest


def add_signature(parser: ArgumentParser) -> None:
    parser.add_argument("--why", default="", help="the reason, which is stored")
    parser.add_argument("--who", help="who is asking, if not the system user")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="the run's id, from `jobs list NAME` or the admin")
    add_signature(parser)


def signature(options: dict[str, str]) -> dict[str, str]:
    return {"who": options["who"] or getpass.getuser(), "why": options["why"]}


def choose(typed: str, names: Iterable[str]) -> str | None:
    """The name that was meant: the same, or else the only one that differs in case, spaces or a dotted prefix."""
    names = list(names)
    if typed in names:
        return typed
    wanted = typed.strip().casefold()
    matches = [n for n in names if n.casefold() == wanted] or [n for n in names if n.casefold().endswith(f".{wanted}")]
    if len(matches) > 1:
        raise Refused(f"{typed!r} could be {' or '.join(map(repr, sorted(matches)))}. Give the whole name.")
    return matches[0] if matches else None


def task_names() -> list[str]:
    return list(periodic_tasks().values_list("name", flat=True))


def periodic_task(typed: str) -> PeriodicTask:
    names = task_names()
    if name := choose(typed, names):
        return periodic_tasks().get(name=name)
    hint = suggest(typed, names) or " `jobs list` shows them; a pinned entry has no row until a beat has started."
    raise Refused(f"There is no periodic task called {typed!r}.{hint}")


def run_id(typed: str) -> UUID:
    try:
        return UUID(typed.strip())
    except ValueError:
        raise Refused(f"{typed!r} is not a run's id. `jobs list NAME` shows a job's runs.") from None


def moment(typed: str, zone: tzinfo, *, end_of_day: bool = False) -> datetime:
    """An ISO 8601 time, in `zone` unless it has an offset. Other orders of day and month are ambiguous."""
    text = " ".join(typed.split()).upper().removesuffix(" UTC") + "Z" * typed.strip().upper().endswith(" UTC")
    try:
        found = dates.isoparse(text)
    except ValueError:
        raise Refused(f"{typed!r} is not a time. Write it like 2026-03-29, or 2026-03-29 14:30.") from None
    if end_of_day and len(text) <= len("2026-03-29"):
        found = datetime.combine(found + timedelta(days=1), time()) - timedelta(microseconds=1)
    return found if timezone.is_aware(found) else found.replace(tzinfo=zone)


def when(instant: datetime | None) -> str:
    return f"{timezone.localtime(instant):%Y-%m-%d %H:%M:%S}" if instant else "-"


def print_table(command: BaseCommand, header: Sequence[str], lines: Iterable[Sequence[object]]) -> None:
    table = [[printable(str(cell)) for cell in line] for line in (header, *lines)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        command.stdout.write("  ".join(map(str.ljust, line, widths)).rstrip())
