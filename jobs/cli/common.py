"""Reading what people type, and printing what they asked for."""

import getpass
import re
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, time, tzinfo
from uuid import UUID

from dateutil import parser as dates
from django.core.management.base import BaseCommand
from django.utils import timezone
from django_celery_beat.models import PeriodicTask

from teei.jobs.errors import Refused
from teei.jobs.reports import search
from teei.jobs.schedule.clamping import YEARS, clamped_times
from teei.jobs.schedule.rows import periodic_tasks
from teei.jobs.text import printable, suggest

# A whole date is required: to ISO 8601, "1430" is a year and "2026-03" a month.
MOMENT = re.compile(r"([0-9]{4}-?[0-9]{2}-?[0-9]{2})(?:[T ]([0-9][0-9:.,]*) ?(Z|UTC|[+-][0-9:]+)?)?")


def add_signature(parser: ArgumentParser) -> None:
    parser.add_argument("--why", default="", help="the reason, which is stored")
    parser.add_argument("--who", help="who is asking, if not the system user")


def signature(options: dict[str, str]) -> dict[str, str]:
    return {"who": options["who"] or _system_user(), "why": options["why"]}


def _system_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "an unnamed user"


def word(typed: str) -> str:
    return typed.strip().lower()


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


@clamped_times()
def periodic_task(typed: str) -> PeriodicTask:
    names = task_names()
    if name := choose(typed, names):
        return periodic_tasks().get(name=name)
    hint = suggest(typed, names) or " `jobs list` shows them; a pinned entry has no row until a beat has started."
    raise Refused(f"There is no periodic task called {typed!r}.{hint}")


def task_or_job(name: str | None, job: str | None, *, or_id: bool = False) -> tuple[PeriodicTask | None, str]:
    """One of the two. A bare name is a periodic task's if it can be."""
    if name is not None and job is not None:
        raise Refused("Give a name or --job, not both.")
    typed, tasks, jobs = name or job or "", task_names() if name else [], search.job_names()
    if found := choose(typed, tasks):
        return periodic_task(found), ""
    if found := choose(typed, jobs) or (typed if search.has_runs(typed) else None):  # Its code may be gone.
        return None, found
    kinds = "a job" if not name else "a run's id, a periodic task or a job" if or_id else "a periodic task or a job"
    hint = (
        suggest(typed, [*tasks, *jobs])
        or " `jobs list` shows them; a pinned entry has no row until a beat has started."
    )
    raise Refused(f"{typed!r} is not {kinds}.{hint}")


def as_id(typed: str) -> UUID | None:
    try:
        return UUID(typed.strip())
    except ValueError:
        return None


def moment(typed: str, zone: tzinfo, *, end_of_day: bool = False) -> datetime:
    """An ISO 8601 time, in `zone` unless it has an offset. Other orders of day and month are ambiguous."""
    parts = MOMENT.fullmatch(" ".join(typed.upper().split()))
    day, clock, offset = parts.groups("") if parts else ("", "", "")
    try:
        found = dates.isoparse(f"{day}T{re.sub('^(?=.:)', '0', clock) or '00'}{offset.replace('UTC', 'Z')}")
    except (ValueError, OverflowError):
        raise Refused(f"{typed!r} is not a time. Write it like 2026-03-29, or 2026-03-29 14:30.") from None
    if found.year not in YEARS:
        raise Refused(f"{typed!r} is too far away. Give a year from {YEARS[0]} to {YEARS[-1]}.")
    if end_of_day and not clock:
        found = datetime.combine(found, time.max)
    # PostgreSQL takes no offset beyond 16 hours.
    return found.astimezone(UTC) if offset else found.replace(tzinfo=zone)


def is_agreed(question: str, flags: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise Refused(f"Nothing was done, as there is no terminal to ask at. Pass {flags}.")
    try:
        return word(input(f"{question} [y/N] ")) in ("y", "yes")
    except (EOFError, KeyboardInterrupt):
        return False


def when(instant: datetime | None) -> str:
    return f"{timezone.localtime(instant):%Y-%m-%d %H:%M:%S}" if instant else "-"


def print_table(command: BaseCommand, header: Sequence[str], lines: Iterable[Sequence[object]]) -> None:
    table = [[printable(str(cell)) for cell in line] for line in (header, *lines)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        command.stdout.write("  ".join(map(str.ljust, line, widths)).rstrip())
