"""The three entries on the admin's index, and the pages behind them."""

from functools import partial
from urllib.parse import urlencode
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from teei.health.admin import finder, incidents, job, job_pauses, many, operations, overview, run, workers
from teei.health.admin.pages import Pages
from teei.jobs.errors import Refused
from teei.jobs.reports import bulks


class OverviewAdmin(Pages):
    operations = (operations.RunNow, job_pauses.PauseJob, job_pauses.ResumeJob)

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.overview_view, "changelist"),  # The name that the admin's index looks for.
            self.route("", self.overview_view, ""),
            self.route("workers/", self.workers_view, "workers"),
            self.route("job/", self.job_view, "job"),
            *super().get_urls(),
        ]

    def overview_view(self, request: HttpRequest) -> HttpResponse:
        return self.page(request, "teei_health/overview.html", overview.context(request.GET))

    def workers_view(self, request: HttpRequest) -> HttpResponse:
        return self.page(request, "teei_health/workers.html", workers.context(request.GET))

    def job_view(self, request: HttpRequest) -> HttpResponse:
        if context := job.context(request.GET.get("key", "")):
            return self.page(request, "teei_health/job.html", context)
        why = "It may have been deleted or renamed. What is left of its history is under Runs."
        return self.notice(request, "No such job", why, 404)


class RunAdmin(Pages):
    operations = (operations.Retry, operations.Stop, operations.Cancel, operations.Settle)

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.runs_view, "changelist"),
            self.route("many/", self.count_view, "count"),
            self.route("many/<uuid:bulk_id>/", self.bulk_view, "bulk"),
            self.route("<uuid:run_id>/", self.run_view, "change"),
            *super().get_urls(),
        ]

    def runs_view(self, request: HttpRequest) -> HttpResponse:
        return self.page(request, "teei_health/runs.html", finder.context(request.GET))

    def count_view(self, request: HttpRequest) -> HttpResponse:
        self.require(request, operations.ById.permission)
        try:
            bulk = many.count(request.POST.get("verb", ""), request.GET)
        except Refused as refusal:
            messages.error(request, str(refusal))
            return redirect(f"{self.address('teei_jobs_run_changelist')}?{request.GET.urlencode()}")
        return redirect(self.address("teei_jobs_run_bulk", bulk.pk))

    def bulk_view(self, request: HttpRequest, bulk_id: UUID) -> HttpResponse:
        self.require(request, operations.ById.permission)
        if not (bulk := bulks.get(bulk_id)):
            return self.notice(request, "No such count", "It has been pruned. Search, and count again.", 404)
        back = f"{self.address('teei_jobs_run_changelist')}?{urlencode(bulk.filters)}"
        if not bulk.confirmed_at:
            return self.ask_then_do(request, partial(many.Confirm, [bulk]), back, confirmed=True)
        if request.method == "POST":
            many.go_on(request, bulk)
            return redirect(request.path)
        return self.page(request, "teei_health/bulk.html", {**many.progress(request, bulk), "back": back})

    def run_view(self, request: HttpRequest, run_id: UUID) -> HttpResponse:
        if context := run.context(run_id):
            return self.page(request, "teei_health/run.html", context)
        return self.notice(request, "No such run", f"There is no run {run_id}. It may have been pruned.", 404)


class IncidentAdmin(Pages):
    permission = "teei_health.view_incident"
    operations = (operations.Acknowledge, operations.Silence, operations.Unsilence)

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.incidents_view, "changelist"), *super().get_urls()]

    def incidents_view(self, request: HttpRequest) -> HttpResponse:
        return self.page(request, "teei_health/incidents.html", incidents.context(request.GET))
