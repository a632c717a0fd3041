"""The list of runs, and its search."""

from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import QueryDict
from django.utils import timezone

from teei.health.templatetags.teei_health import label
from teei.jobs import db
from teei.jobs.admin.task_operations import MomentField
from teei.jobs.operations import bulk
from teei.jobs.reports import Origin, bulks, history, search, tasks

PAGE, UNFINISHED_SHOWN = 50, 5
#: No index serves a search for text, and the same database is running the jobs.
PATIENCE = "5s"

STATES = [("", "Any state"), *((state, label(state)) for state in search.STATES)]


class Search(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=300)
    state = forms.ChoiceField(required=False, choices=STATES)
    origin = forms.ChoiceField(required=False, choices=[("", "Any origin"), *((o, label(o)) for o in Origin.values)])
    day = forms.DateField(required=False, widget=forms.DateInput({"type": "date"}))
    since = MomentField(required=False)
    until = MomentField(required=False, end_of_day=True)

    error = forms.CharField(required=False, max_length=1000, widget=forms.HiddenInput)
    job = forms.CharField(required=False, widget=forms.HiddenInput)
    cursor = forms.IntegerField(required=False, min_value=1, max_value=2**63 - 1, widget=forms.HiddenInput)
    parent = forms.UUIDField(required=False, widget=forms.HiddenInput)
    before = forms.UUIDField(required=False)

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        for name in ("since", "until"):
            self.fields[name].read_in(timezone.get_current_timezone())  # type: ignore[attr-defined]

    def filters(self) -> dict[str, Any]:
        """What was asked, whichever page of it is shown."""
        return {name: value for name, value in self.cleaned_data.items() if value and name != "before"}

    def runs(self) -> QuerySet[Any]:
        return search.matching(self.cleaned_data)

    def scope(self) -> str:
        asked = self.cleaned_data
        if asked.get("error"):
            return search.in_words({name: asked.get(name) for name in ("job", "cursor", "error")})
        if asked.get("cursor"):
            return f"runs of {tasks.name_of(asked['cursor']) or 'an unknown periodic task'}"
        if asked.get("parent"):
            return f"runs enqueued by run {asked['parent']}"
        return f"runs of {asked['job']}" if asked.get("job") else ""


def context(query: QueryDict) -> dict[str, Any]:
    form = Search(query)
    found = _patiently(form) if form.is_valid() else []
    history.add_attempts(found)
    state = form.cleaned_data.get("state")
    return {
        "title": "Runs",
        "now": db.now(),
        "search": form,
        "scope": form.scope(),
        "verbs": [verb for verb in ("retry", "settle", "cancel") if not state or state in bulk.STATES[verb]],
        "unfinished": bulks.unfinished(UNFINISHED_SHOWN),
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
