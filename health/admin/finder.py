"""The list of runs, and its search."""

from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import QueryDict

from teei.health.templatetags.teei_health import label
from teei.jobs import db
from teei.jobs.reports import Origin, search, tasks

PAGE = 50
#: No index serves a search for text, and the same database is running the jobs.
PATIENCE = "5s"

STATES = [("", "Any state"), *((state, label(state)) for state in search.STATES)]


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
        return search.matching(self.cleaned_data)

    def scope(self) -> str:
        asked = self.cleaned_data
        if asked.get("cursor"):
            return f"runs of {tasks.name_of(asked['cursor']) or 'an unknown periodic task'}"
        if asked.get("parent"):
            return f"runs enqueued by run {asked['parent']}"
        return f"runs of {asked['job']}" if asked.get("job") else ""


def context(query: QueryDict) -> dict[str, Any]:
    form = Search(query)
    found = _patiently(form) if form.is_valid() else []
    return {
        "title": "Runs",
        "now": db.now(),
        "search": form,
        "scope": form.scope(),
        "runs": found[:PAGE],
        "older": found[PAGE - 1].pk if len(found) > PAGE else None,
    }


def _patiently(form: Search) -> list[Any]:
    try:
        with search.within(PATIENCE):
            return list(form.runs()[: PAGE + 1])
    except TimeoutError:
        form.add_error(None, "That search took too long, and was stopped. Start from a job's page, or choose a day.")
        return []
