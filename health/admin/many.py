"""Acting on all the runs that a search finds: the count to confirm, and then the progress."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, QueryDict

from teei.health.admin import finder, operations
from teei.jobs import db
from teei.jobs.admin.operation import Operation
from teei.jobs.errors import Refused
from teei.jobs.operations import bulk as bulks
from teei.jobs.reports import bulks as reports
from teei.jobs.reports import search

#: Seconds of work in one request, well within any web server's timeout.
SITTING = 2
GOES_ON_FOR = timedelta(minutes=10)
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
            bulk = bulks.count(verb, search.matching(asked), search.as_query(asked), search.in_words(asked))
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
            bulks.confirm(
                self.bulk.pk, succeeded=self.cleaned_data.get("finding") == "succeeded", **self.signature(request)
            )
        except Refused as refusal:
            self.add_error(None, forms.ValidationError(str(refusal)))
            return False
        bulks.advance(self.bulk.pk, SITTING)
        return True


def go_on(request: HttpRequest, bulk: Any) -> None:
    if "_stop" in request.POST:
        bulks.stop(bulk.pk)
    elif "_continue" in request.POST:
        bulks.advance(bulk.pk, SITTING)
    else:
        messages.info(request, f"{bulk.who} had already confirmed this, so nothing more was done.")


def progress(request: HttpRequest, bulk: Any) -> dict[str, Any]:
    """Opening the page goes on with the work only for whoever confirmed it, and only while that is fresh."""
    is_fresh = db.now() - bulk.confirmed_at < GOES_ON_FOR
    return {
        "title": f"{bulk.verb.capitalize()} {reports.runs(bulk.total)}",
        "bulk": bulk,
        "account": [*reports.account(bulk), _newcomers(bulk)],
        "goes_on": is_fresh and bulk.who == request.user.get_username(),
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
