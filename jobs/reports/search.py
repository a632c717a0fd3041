"""Finding runs. A page is the next so many ids, which start with the time: nothing counts or sorts all of history."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from django.db import OperationalError
from django.db.models import Q, QuerySet

from teei.jobs import db
from teei.jobs.models import Alias, Cursor, RunOutcome
from teei.jobs.reports import history, live

LIVE = ("running", "retrying", "waiting")
STATES = ("unsettled", *LIVE, *RunOutcome.values)

QUERY_CANCELLED = "57014"
BE_BRIEF = "SELECT set_config('statement_timeout', %(patience)s, true), set_config('jit', 'off', true)"

RUN_OF_ID = """
SELECT id FROM teei_jobs_run WHERE id = %(id)s::uuid
UNION ALL SELECT run_id FROM teei_jobs_ticket WHERE task_id = %(id)s
UNION ALL SELECT run_id FROM teei_jobs_attempt WHERE task_id = %(id)s
LIMIT 1
"""


def matching(asked: Mapping[str, Any]) -> QuerySet[Any]:
    """Newest first. Takes `q`, `state`, `origin`, `day`, `job`, `cursor`, `parent` and `before`; any may be empty."""
    lookups = {"origin": "origin", "day": "slot__date", "parent": "parent", "before": "pk__lt"}
    runs = history.runs().filter(**{lookup: asked[name] for name, lookup in lookups.items() if asked[name]})
    if asked["job"]:
        runs = runs.filter(job__in=Alias.family(asked["job"]))
    if asked["cursor"]:
        runs = history.of_cursor(runs, asked["cursor"])
    return runs.filter(_in_state(asked["state"]), _with_words(asked["q"])).order_by("-pk")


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
    return Q(outcome=state) if state else Q()


def _with_words(text: str) -> Q:
    if run_id := _run_named(text):
        return Q(pk=run_id)
    every_word = Q()
    for word in text.split():
        tasks = Cursor.objects.filter(name__icontains=word).values("pk")
        every_word &= Q(job__icontains=word) | Q(key__icontains=word) | Q(reason__icontains=word) | Q(cursor__in=tasks)
    return every_word


def _run_named(text: str) -> UUID | None:
    """The run with this id, or the one whose attempt had this id in Flower and in the worker's log."""
    with suppress(ValueError):
        for row in db.rows(RUN_OF_ID, id=str(UUID(text))):
            return row["id"]
    return None
