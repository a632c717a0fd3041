"""The admin of periodic tasks."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.db.models import Model, Prefetch, QuerySet
from django.http import HttpRequest, HttpResponse
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from teei.jobs import conf, db
from teei.jobs.admin import columns, edits
from teei.jobs.admin.forms import CALL, TIMING, PeriodicTaskForm
from teei.jobs.admin.pages import Pages
from teei.jobs.admin.row_admin import RowAdmin
from teei.jobs.admin.schedules import CronPreview, loadable
from teei.jobs.admin.task_operations import MOST_TARGETS, RunNow
from teei.jobs.reports import actions
from teei.jobs.reports.tasks import statuses
from teei.jobs.schedule import rows

Tasks = QuerySet[PeriodicTask]
#: They are no columns, so a page that is read-only has nothing to show for them.
FORM_ONLY = ("regtask", "cron", "why")


class PeriodicTaskAdmin(CronPreview, Pages, RowAdmin):
    form = PeriodicTaskForm
    change_form_template = "teei_jobs/task_form.html"
    change_list_template = "teei_jobs/task_list.html"
    list_display = (
        "name",
        columns.status_column,
        columns.source_column,
        columns.schedule_column,
        columns.next_column,
        columns.last_column,
    )
    list_filter = (columns.SourceFilter, columns.GroupFilter, "enabled", "one_off", "last_run_at")
    search_fields = ("name", "task")
    ordering = ("name",)
    show_facets = admin.ShowFacets.NEVER
    actions = (
        *("run_tasks", "pause_tasks", "resume_tasks", "reset_tasks"),
        *("enable_tasks", "disable_tasks", "toggle_tasks"),
    )
    readonly_fields = ("last_run_at",)
    fieldsets = (
        (None, {"fields": ("name", "regtask", "task", "enabled", "description")}),
        ("Schedule", {"fields": ("cron", "interval", "solar", "clocked", "start_time", "last_run_at", "one_off")}),
        ("Arguments", {"fields": ("args", "kwargs"), "classes": ("collapse",)}),
        (
            "Execution options",
            {
                "fields": ("expires", "expire_seconds", "queue", "exchange", "routing_key", "priority", "headers"),
                "classes": ("collapse",),
            },
        ),
        (None, {"fields": ("why",)}),
    )

    class Media:
        css = {"all": ["teei_jobs/schedules.css"]}

    def get_queryset(self, request: HttpRequest) -> Tasks:
        crontabs = Prefetch("crontab", loadable(CrontabSchedule.objects.using(conf.database())))
        tasks = super().get_queryset(request)
        return tasks.select_related("interval", "solar", "clocked").prefetch_related(crontabs)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[columns.TaskList]:
        return columns.TaskList

    def get_fieldsets(self, request: HttpRequest, obj: PeriodicTask | None = None) -> Any:
        if obj is None:
            hidden: tuple[str, ...] = ("why", "last_run_at")
        else:
            hidden = () if self.has_change_permission(request, obj) else FORM_ONLY
        return [
            (title, {**options, "fields": fields})
            for title, options in super().get_fieldsets(request, obj)
            if (fields := [name for name in options["fields"] if name not in hidden])
        ]

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        """Django would hand the text of an address to a widget that takes only a time."""
        initial = super().get_changeform_initial_data(request)
        return {name: value for name, value in initial.items() if name not in rows.TIMES}

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        return super().formfield_for_foreignkey(db_field, request, using=conf.database(), **kwargs)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if task := kwargs.get("obj"):
            now = db.now()
            (status,) = statuses(now, [task.pk])
            context |= {
                "subtitle": status.name,
                "task_status": status,
                "overrides": actions.overrides([status]).get(task.pk),
                "firings": status.firings(now, 1),
                "log": actions.on_task(status.name, status.cursor.pk, 10),
                "may_operate": self.has_operate_permission(request),
            }
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: PeriodicTask, form: Any, change: bool) -> None:
        self.store(request, form, [obj.pk] if change else [])
        for warning in form.warnings():
            messages.warning(request, f"“{obj.name}”: {warning}")
        changed = set(form.changed_data)
        if changed & TIMING or (obj.enabled and changed & {"enabled", "queue", *CALL}):
            edits.say_what_holds(request, [obj.pk])

    def tasks_of(self, objects: Iterable[Model]) -> Tasks:
        return rows.periodic_tasks().filter(pk__in=[task.pk for task in objects])

    @admin.action(description="Run selected tasks", permissions=["operate"])
    def run_tasks(self, request: HttpRequest, queryset: Tasks) -> HttpResponse | None:
        """At once, as in django-celery-beat. Only a refusal needs a page."""
        tasks = list(queryset[: MOST_TARGETS + 1])
        if len(tasks) > MOST_TARGETS:
            return self._ask(request, "run", queryset)
        form = RunNow(tasks, {})
        if not (form.is_valid() and form.perform(request)):
            for refusal in form.non_field_errors():
                messages.error(request, str(refusal))
        return None

    @admin.action(description="Pause selected tasks", permissions=["operate"])
    def pause_tasks(self, request: HttpRequest, queryset: Tasks) -> HttpResponse:
        return self._ask(request, "pause", queryset)

    @admin.action(description="Resume selected tasks", permissions=["operate"])
    def resume_tasks(self, request: HttpRequest, queryset: Tasks) -> HttpResponse:
        return self._ask(request, "resume", queryset)

    @admin.action(description="Reset selected tasks to pinned", permissions=["change"])
    def reset_tasks(self, request: HttpRequest, queryset: Tasks) -> HttpResponse:
        return self._ask(request, "reset", queryset)

    @admin.action(description="Enable selected tasks", permissions=["change"])
    def enable_tasks(self, request: HttpRequest, queryset: Tasks) -> None:
        edits.switch(request, list(queryset), [])

    @admin.action(description="Disable selected tasks", permissions=["change"])
    def disable_tasks(self, request: HttpRequest, queryset: Tasks) -> None:
        edits.switch(request, [], list(queryset))

    @admin.action(description="Toggle activity of selected tasks", permissions=["change"])
    def toggle_tasks(self, request: HttpRequest, queryset: Tasks) -> HttpResponse:
        return self._ask(request, "toggle", queryset)

    def _ask(self, request: HttpRequest, name: str, queryset: Tasks) -> HttpResponse:
        return self.operate(request, name, list(queryset[: MOST_TARGETS + 1]), request.get_full_path())
