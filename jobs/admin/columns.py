"""The columns and the filters of the list of periodic tasks."""

from datetime import datetime
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html
from django_celery_beat.models import PeriodicTask

from teei.jobs import conf, db
from teei.jobs.reports import actions, groups
from teei.jobs.reports.tasks import statuses

SOURCES = {"pinned": "Pinned", "overridden": "Overridden", "retired": "Left the code", "row": "Not pinned"}


class SourceFilter(admin.SimpleListFilter):
    title, parameter_name = "source", "source"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return list(SOURCES.items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[PeriodicTask]) -> QuerySet[PeriodicTask]:
        if not self.value():
            return queryset
        return queryset.filter(pk__in=[task.row.id for task in statuses(db.now()) if task.source == self.value()])


class GroupFilter(admin.SimpleListFilter):
    title, parameter_name = "group", "group"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self._tasks = groups.scheduled()
        return [(name, name) for name in sorted(self._tasks)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[PeriodicTask]) -> QuerySet[PeriodicTask]:
        if not (name := self.value()):
            return queryset
        return queryset.filter(task__in=self._tasks.get(conf.tidy(name), {}))


class TaskList(ChangeList):
    def get_results(self, request: HttpRequest) -> None:
        """Works out the whole page at once, so that a column costs no query."""
        super().get_results(request)
        now = db.now()
        found = {task.row.id: task for task in statuses(now, [task.pk for task in self.result_list])}
        overrides = actions.overrides(list(found.values()))
        self.result_list = [task for task in self.result_list if task.pk in found]
        for task in self.result_list:
            task.report, task.overrides = found[task.pk], overrides.get(task.pk, [])
            task.firings = task.report.firings(now, 1)


@admin.display(description="Schedule")
def schedule_column(task: Any) -> str:
    return task.report.schedule or task.report.problem


@admin.display(description="Status")
def status_column(task: Any) -> str:
    status, pause = task.report.status, task.report.pause
    detail = f"by {pause.who}" if status == "paused" else ""
    return _flag(status, status.capitalize(), detail)


@admin.display(description="Source")
def source_column(task: Any) -> str:
    details = (f"{each.field} by {each.edit.who}" if each.edit else each.field for each in task.overrides)
    return _flag(task.report.source, SOURCES[task.report.source], ", ".join(details))


@admin.display(description="Next firing")
def next_column(task: Any) -> str:
    return _moment("Next", task.firings[0]) if task.firings else "-"


@admin.display(description="Last fired", ordering="last_run_at")
def last_column(task: PeriodicTask) -> str:
    return _moment("Last", task.last_run_at) if task.last_run_at else "-"


def _moment(label: str, instant: datetime) -> str:
    """The label shows where the list is too narrow for columns."""
    day, time = f"{timezone.localtime(instant):%Y-%m-%d %H:%M:%S %Z}".split(" ", 1)
    return format_html('<span class="nowrap" data-label="{}">{} <br>{}</span>', label, day, time)


def _flag(kind: str, text: str, detail: str) -> str:
    return format_html(
        '<span class="teei-flag teei-{}">{}</span> <span class="teei-detail">{}</span>', kind, text, detail
    )
