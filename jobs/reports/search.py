"""Finding runs. A page is the next so many ids, which start with the time: nothing counts or sorts all of history."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import OperationalError
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from teei.jobs import db
from teei.jobs.ledger.finish import BAD
from teei.jobs.models import Alias, Attempt, Cursor, Run, RunOutcome
from teei.jobs.policies import registry
from teei.jobs.reports import history, live, tasks
from teei.jobs.text import storable

LIVE = ("running", "retrying", "waiting")
LOOKUPS = {
    "origin": "origin",
    "day": "slot__date",
    "since": "slot__gte",
    "until": "slot__lte",
    "parent": "parent",
    "before": "pk__lt",
}
PHRASES = {
    "job": "of {}",
    "cursor": "of the periodic task {}",
    "parent": "that run {} enqueued",
    "state": "whose state is {}",
    "origin": "whose origin is {}",
    "day": "on {}",
    "since": "from {}",
    "until": "up to {}",
    "error": "with “{}” in their error",
    "q": "that match “{}”",
}
STATES = ("unsettled", "settled", *LIVE, *RunOutcome.values)

QUERY_CANCELLED = "57014"
BE_BRIEF = "SELECT set_config('statement_timeout', %(patience)s, true), set_config('jit', 'off', true)"

RUN_OF_ID = """
SELECT id FROM teei_jobs_run WHERE id = %(id)s::uuid
UNION ALL SELECT run_id FROM teei_jobs_ticket WHERE task_id = %(id)s OR message_id = %(id)s::uuid
UNION ALL SELECT run_id FROM teei_jobs_attempt WHERE task_id = %(id)s
LIMIT 1
"""


def matching(asked: Mapping[str, Any]) -> QuerySet[Any]:
    """Newest first. Takes `q`, `error`, `state`, `job`, `cursor` and those of `LOOKUPS`; any may be left out."""
    runs = history.runs().filter(**{lookup: asked[name] for name, lookup in LOOKUPS.items() if asked.get(name)})
    if asked.get("job"):
        runs = runs.filter(job__in=Alias.family(asked["job"]))
    if asked.get("cursor"):
        runs = history.of_cursor(runs, asked["cursor"])
    if asked.get("error"):
        runs = runs.filter(_with_error(asked["error"]))
    return runs.filter(_in_state(asked.get("state", "")), _with_words(asked.get("q", ""))).order_by("-pk")


def in_words(asked: Mapping[str, Any]) -> str:
    """The runs that a search asks for, as a phrase."""
    shown = {name: _shown(value) for name, value in asked.items()}
    if asked.get("cursor"):
        shown["cursor"] = tasks.name_of(asked["cursor"]) or "that is unknown"
    phrases = [phrase.format(shown[name]) for name, phrase in PHRASES.items() if asked.get(name)]
    return f"the runs {', '.join(phrases)}" if phrases else "the runs of every job"


def as_query(asked: Mapping[str, Any]) -> dict[str, str]:
    """A search as the list of runs takes it in its address."""
    times = {name: timezone.make_naive(value) for name, value in asked.items() if isinstance(value, datetime)}
    return {name: str(value) for name, value in asked.items()} | {name: f"{at:%FT%T}" for name, at in times.items()}


def job_names() -> set[str]:
    """Every job that this code has, and any other task that is scheduled."""
    scheduled = Cursor.objects.filter(periodic_task__isnull=False).values_list("job", flat=True).distinct()
    return {*registry.jobs(), *filter(None, scheduled)}


def has_runs(job: str) -> bool:
    return storable(job, 1000) == job and Run.objects.filter(job=job).exists()


@contextmanager
def within(patience: str) -> Iterator[None]:
    """Raises TimeoutError if a statement takes longer, such as "5s"."""
    try:
        with db.atomic():
            db.rows(BE_BRIEF, patience=patience)
            yield
    except OperationalError as error:
        if getattr(error.__cause__, "sqlstate", None) != QUERY_CANCELLED:
            raise
        raise TimeoutError from error


def _in_state(state: str) -> Q:
    if state in LIVE:
        return Q(pk__in=live.runs_with(state))
    if state == "unsettled":
        return Q(unsettled=True)
    if state == "settled":
        return Q(unsettled=False, outcome__in=BAD, skip=None)
    return Q(outcome=state) if state else Q()


def _with_error(text: str) -> Q:
    """A run has a reason once it has ended. Until then, its errors are those of its attempts."""
    return Q(reason__icontains=text) | Q(outcome=None) & Q(
        Exists(Attempt.objects.filter(run=OuterRef("pk"), reason__icontains=text))
    )


def _shown(value: Any) -> str:
    return f"{timezone.localtime(value):%Y-%m-%d %H:%M:%S %Z}" if isinstance(value, datetime) else str(value)


def _with_words(text: str) -> Q:
    if run_id := _run_named(text):
        return Q(pk=run_id)
    every_word = Q()
    for word in text.split():
        tasks = Cursor.objects.filter(name__icontains=word).values("pk")
        every_word &= Q(job__icontains=word) | Q(key__icontains=word) | _with_error(word) | Q(cursor__in=tasks)
    return every_word


def _run_named(text: str) -> UUID | None:
    """The run with this id, or the one whose attempt had this id in Flower and in the worker's log."""
    with suppress(ValueError):
        for row in db.rows(RUN_OF_ID, id=str(UUID(text))):
            return row["id"]
    return None
