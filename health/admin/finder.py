"""Finding runs. A page is the next fifty ids, which start with the time: nothing counts or sorts all of history."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django import forms
from django.db import OperationalError
from django.db.models import Q, QuerySet
from django.http import QueryDict

from teei.health.admin import history
from teei.health.templatetags.teei_health import label
from teei.jobs import db
from teei.jobs.models import Alias, Attempt, Cursor, Origin, Outcome, Run, Ticket

PAGE = 50
#: No index serves a search for text, and the same database is running the jobs.
PATIENCE = "5s"
QUERY_CANCELLED = "57014"

LIVE = {
    "running": Q(claimed_at__isnull=False),
    "retrying": Q(claimed_at=None, attempt__gt=1),
    "waiting": Q(claimed_at=None, attempt=1),
}
STATES = [("", "Any state"), ("unsettled", "Unsettled"), *((s, label(s)) for s in [*LIVE, *Outcome.values])]


class Search(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=300)
    state = forms.ChoiceField(required=False, choices=STATES)
    origin = forms.ChoiceField(required=False, choices=[("", "Any origin"), *((o, label(o)) for o in Origin.values)])
    day = forms.DateField(required=False, widget=forms.DateInput({"type": "date"}))

    job = forms.CharField(required=False, widget=forms.HiddenInput)
    cursor = forms.IntegerField(required=False, widget=forms.HiddenInput)
    parent = forms.UUIDField(required=False, widget=forms.HiddenInput)
    before = forms.UUIDField(required=False)

    def runs(self) -> QuerySet[Any]:
        asked = self.cleaned_data
        lookups = {"origin": "origin", "day": "slot__date", "parent": "parent", "before": "pk__lt"}
        runs = history.runs().filter(**{lookup: asked[name] for name, lookup in lookups.items() if asked[name]})
        if asked["job"]:
            runs = runs.filter(job__in=Alias.family(asked["job"]))
        if asked["cursor"]:
            runs = history.of_cursor(runs, asked["cursor"])
        return runs.filter(_in_state(asked["state"]), _matching(asked["q"])).order_by("-pk")

    def scope(self) -> str:
        asked = self.cleaned_data
        if asked.get("cursor"):
            return f"runs of {Cursor.objects.filter(pk=asked['cursor']).first() or 'an unknown periodic task'}"
        if asked.get("parent"):
            return f"runs enqueued by run {asked['parent']}"
        return f"runs of {asked['job']}" if asked.get("job") else ""


def context(query: QueryDict) -> dict[str, Any]:
    search = Search(query)
    found = _patiently(search) if search.is_valid() else []
    return {
        "title": "Runs",
        "now": db.now(),
        "search": search,
        "scope": search.scope(),
        "runs": found[:PAGE],
        "older": found[PAGE - 1].pk if len(found) > PAGE else None,
    }


def _patiently(search: Search) -> list[Any]:
    try:
        with db.atomic():
            db.rows("SELECT set_config('statement_timeout', %(patience)s, true)", patience=PATIENCE)
            return list(search.runs()[: PAGE + 1])
    except OperationalError as error:
        if getattr(error.__cause__, "sqlstate", None) != QUERY_CANCELLED:
            raise
    search.add_error(None, "That search took too long, and was stopped. Start from a job's page, or choose a day.")
    return []


def _in_state(state: str) -> Q:
    if state in LIVE:
        return Q(pk__in=Ticket.objects.filter(LIVE[state]).values("run"))
    if state == "unsettled":
        return Q(unsettled=True)
    return Q(outcome=state) if state else Q()


def _matching(text: str) -> Q:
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
        given = UUID(text)
        for rows, column in ((Run.objects.filter(pk=given), "pk"), *_by_task_id(str(given))):
            if found := list(rows.order_by().values_list(column, flat=True)[:1]):
                return found[0]
    return None


def _by_task_id(task_id: str) -> list[tuple[QuerySet[Any], str]]:
    return [(model.objects.filter(task_id=task_id), "run") for model in (Ticket, Attempt)]
