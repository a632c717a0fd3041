"""Acting on all the runs that a search finds: the count to confirm, and then the progress."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import HttpRequest, QueryDict
from django.utils.http import urlencode

from teei.health.admin import finder, operations
from teei.jobs.admin.operation import Operation
from teei.jobs.errors import Refused
from teei.jobs.operations import bulk as bulks
from teei.jobs.reports import bulks as reports
from teei.jobs.reports import search

#: Seconds of work in one request, well within any web server's timeout.
SITTING = 2
PATIENCE = "15s"
RUNS_SHOWN, KINDS_SHOWN = 5, 20
SINGLY = {each.name: each for each in (operations.Retry, operations.Cancel, operations.Settle)}


def count(verb: str, query: QueryDict) -> Any:
    form = finder.Search(query)
    if verb not in bulks.VERBS or not form.is_valid():
        raise Refused("Correct the search first.")
    asked = form.filters()
    try:
        with search.within(PATIENCE):
            as_text = {name: str(value) for name, value in asked.items()}
            bulk = bulks.count(verb, search.matching(asked), as_text, search.in_words(asked))
    except TimeoutError:
        raise Refused(f"Counting took too long. Narrow the search, or use `manage.py jobs {verb}`.") from None
    if not bulk.total:
        raise Refused(reports.nothing_to_do(bulk))
    return bulk


class Confirm(Operation):
    noun = "run"
    listing = "teei_health/parts/counted_runs.html"

    def __init__(self, targets: Sequence[Any], data: Any = None) -> None:
        super().__init__(targets, data)
        (self.bulk,) = targets
        singly = SINGLY[self.bulk.verb]
        self.verb, self.explanation, self.rule = singly.verb, singly.explanation, reports.rule(self.bulk)
        self.destination = ("teei_jobs_run_bulk", self.bulk.pk)
        self.kinds, self.sample = self.bulk.kinds[:KINDS_SHOWN], reports.sample(self.bulk, RUNS_SHOWN)
        self.others = sum(number for *_, number in self.bulk.kinds[KINDS_SHOWN:])
        if self.bulk.filters.get("state") == "uncertain":
            if singly is operations.Settle:
                self.fields = {"finding": operations.finding_field(), **self.fields}
            else:
                self.caution = operations.MAY_BE_DONE

    @property
    def button(self) -> str:
        return f"{self.verb} {reports.runs(self.bulk.total)}"

    @property
    def title(self) -> str:
        return f"{self.button}?"

    def perform(self, request: HttpRequest) -> bool:
        try:
            bulks.confirm(self.bulk.pk, succeeded=self.cleaned_data.get("finding") == "succeeded", **self.signature(request))
        except Refused as refusal:
            self.add_error(None, forms.ValidationError(str(refusal)))
            return False
        bulks.advance(self.bulk.pk, SITTING)
        return True


def query_of(bulk: Any) -> str:
    return urlencode(bulk.filters)


def progress(bulk: Any) -> dict[str, Any]:
    return {
        "title": f"{bulk.verb.capitalize()} {reports.runs(bulk.total)}",
        "bulk": bulk,
        "account": [*reports.account(bulk), _newcomers(bulk)] if bulk.confirmed_at else ["Nothing was done."],
    }


def _newcomers(bulk: Any) -> str:
    form = finder.Search(bulk.filters)
    if bulk.verb != "cancel" or not bulk.ended_at or not form.is_valid():
        return ""
    try:
        with search.within(finder.PATIENCE):
            return reports.newcomers(bulk, bulks.eligible("cancel", form.runs(), "").count())
    except TimeoutError:
        return ""
