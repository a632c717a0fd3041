"""What `retry`, `cancel` and `settle` share: they take one run, or a job and filters, with a count to confirm."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.core.management.base import BaseCommand, CommandError
from django.utils import timezone

from teei.jobs import operations
from teei.jobs.cli import common
from teei.jobs.compat import framework
from teei.jobs.errors import Refused
from teei.jobs.models import Bulk, Origin
from teei.jobs.operations import bulk as bulks
from teei.jobs.reports import bulks as wording
from teei.jobs.reports import search
from teei.jobs.text import printable, storable

FILTERS = ("job", "state", "origin", "error", "since", "until")
KINDS_SHOWN = 20


def add_arguments(parser: ArgumentParser, verb: str) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN_OR_NAME", help="a run's id; or a periodic task or a job")
    filters = parser.add_argument_group("many runs")
    filters.add_argument("--job", help="a job, even if a periodic task has the same name")
    filters.add_argument("--state", type=common.word, help=f"one of: {', '.join(bulks.STATES[verb])}")
    filters.add_argument("--origin", type=common.word, help=f"one of: {', '.join(Origin.values)}")
    filters.add_argument("--error", metavar="TEXT", help="whose error contains this, in any case")
    filters.add_argument("--since", metavar="TIME", help="whose slot is at or after this")
    filters.add_argument("--until", metavar="TIME", help="whose slot is at or before this")
    answer = filters.add_mutually_exclusive_group()
    answer.add_argument("--dry-run", action="store_true", help="only count them")
    answer.add_argument("--yes", action="store_true", help="do not ask")
    answer.add_argument("--expect", type=int, metavar="N", help="do not ask, but refuse unless the count is N")
    common.add_signature(parser)


def handle(command: BaseCommand, verb: str, one: Callable[[UUID], str], options: dict[str, Any]) -> None:
    """`one` acts on a single run, and returns what to say."""
    if not (run_id := common.as_id(options["run"] or "")):
        _handle_many(command, verb, options)
    elif (
        extra := [name for name in (*FILTERS, "expect") if options[name] is not None] + ["dry-run"] * options["dry_run"]
    ):
        raise Refused(f"--{extra[0]} goes with a job's name, not with a run's id.")
    else:
        command.stdout.write(printable(one(run_id)))


def _handle_many(command: BaseCommand, verb: str, options: dict[str, Any]) -> None:
    asked = _asked(options)
    found = search.matching(asked)
    bulk = bulks.count(verb, found, search.as_query(asked), search.in_words(asked))
    _show(command, bulk)
    try:
        if not _is_agreed(bulk, options):
            command.stdout.write("Nothing was done.")
            return
        bulks.confirm(bulk.pk, succeeded=options.get("succeeded", False), **common.signature(options))
    finally:
        bulks.drop_unconfirmed(bulk.pk)
    try:
        bulk = _advance(command, bulk)
    except KeyboardInterrupt:
        raise CommandError(printable(" ".join(wording.account(bulks.stop(bulk.pk)))), returncode=130) from None
    remaining = bulks.eligible(verb, found, asked.get("state", "")).count() if verb == "cancel" else 0
    for line in filter(None, [*wording.account(bulk), wording.newcomers(bulk, remaining)]):
        command.stdout.write(printable(line))


def _asked(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: options[name] for name in ("run", *FILTERS) if options[name] is not None}
    if not given:
        raise Refused("Give a run's id, or a job or filters for many runs. See --help.")
    # As from an unset variable in a script. To ignore it would be to act on more runs than were meant.
    if empty := [name for name, value in given.items() if not value.strip()]:
        raise Refused(f"{'The name' if empty[0] == 'run' else f'--{empty[0]}'} is empty.")
    if given.get("origin", Origin.MANUAL) not in Origin.values:
        raise Refused(f"There is no origin {given['origin']!r}. Choose from {', '.join(Origin.values)}.")
    asked: dict[str, Any] = {
        name: storable(given[name].strip(), 1000) for name in ("state", "origin", "error") if name in given
    }
    for name in {"since", "until"} & set(given):
        asked[name] = common.moment(given[name], timezone.get_current_timezone(), end_of_day=name == "until")
    if "run" in given or "job" in given:
        task, job = common.task_or_job(given.get("run"), given.get("job"), or_id=True)
        asked |= {"cursor": operations.cursor_of(task).pk} if task else {"job": job}
    return asked


def _show(command: BaseCommand, bulk: Bulk) -> None:
    if not bulk.total:
        command.stdout.write(printable(wording.nothing_to_do(bulk)))
        return
    command.stdout.write(printable(f"To {bulk.verb}: {wording.runs(bulk.total)}, among {bulk.description}."))
    kinds = [(job, state, f"{number:,}") for job, state, number in bulk.kinds[:KINDS_SHOWN]]
    if more := sum(number for *_, number in bulk.kinds[KINDS_SHOWN:]):
        kinds.append(("(others)", "", f"{more:,}"))
    common.print_table(command, ("JOB", "STATE", "RUNS"), kinds)
    if rule := wording.rule(bulk):
        command.stdout.write(rule)


def _is_agreed(bulk: Bulk, options: dict[str, Any]) -> bool:
    if options["expect"] not in (None, bulk.total):
        raise Refused(f"The count is {bulk.total:,}, not {options['expect']:,}, so nothing was done.")
    if options["dry_run"] or not bulk.total:
        return False
    question, flags = f"{bulk.verb.capitalize()} {wording.runs(bulk.total)}?", f"--yes, or --expect {bulk.total}"
    return options["yes"] or bool(options["expect"]) or common.is_agreed(question, flags)


def _advance(command: BaseCommand, bulk: Bulk) -> Bulk:
    from tqdm import tqdm

    stream = framework.stream_of(command.stderr)
    with tqdm(desc=bulk.verb.capitalize(), total=bulk.total, unit=" runs", file=stream, disable=None) as bar:
        return bulks.advance(bulk.pk, watch=lambda now: bar.update(now.passed - bar.n))
