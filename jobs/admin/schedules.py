"""The admin of the schedule rows, which tasks share."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet, TextField
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern, path
from django_celery_beat import admin as stock
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from teei.jobs.admin import cronfield, edits
from teei.jobs.admin.forms import CrontabForm, Limits, ScheduleForm
from teei.jobs.admin.row_admin import RowAdmin
from teei.jobs.schedule import rows
from teei.jobs.timetable import BadSchedule, parse
from teei.jobs.timetable.zones import zone_names


def loadable(crontabs: QuerySet[CrontabSchedule]) -> QuerySet[CrontabSchedule]:
    """Loading a crontab with an unknown zone raises. Its tasks show as broken, and are mended on their own pages."""
    return crontabs.alias(zone=Cast("timezone", TextField())).filter(zone__in=zone_names().values())


class CronPreview(admin.ModelAdmin):
    """Serves the fragment that cron.js shows under a cron field."""

    def get_urls(self) -> list[URLPattern]:
        return [path("preview/", self.admin_site.admin_view(self.preview_view)), *super().get_urls()]

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        if not (self.has_change_permission(request) or self.has_add_permission(request)):
            raise PermissionDenied
        zone = request.GET.get("zone") or rows.app_zone()
        preview = cronfield.preview(request.GET.get("line", ""), zone, Limits.of(request.GET))
        return render(request, "teei_jobs/preview.html", {"preview": preview})


class ScheduleAdmin(RowAdmin, stock.ScheduleAdmin):
    form = ScheduleForm

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        task_ids = [task.pk for task in form.tasks]
        self.store(request, form, task_ids)
        if form.changed_data:
            edits.say_what_holds(request, task_ids)

    def tasks_of(self, objects: Iterable[Model]) -> QuerySet[PeriodicTask]:
        column = str(self.opts.model_name).removesuffix("schedule")
        return rows.periodic_tasks().filter(**{f"{column}__in": [each.pk for each in objects]})

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """A schedule takes its tasks with it, but none that came to it after the question was asked."""
        *found, protected = super().get_deleted_objects(objs, request)
        tasks = dict(self.tasks_of(objs).values_list("pk", "name"))
        key = f"teei_deleting:{self.opts.model_name}:{sorted(each.pk for each in objs)}"
        if not request.POST.get("post"):
            request.session[key] = list(tasks)
        elif unseen := tasks.keys() - request.session.get(key, tasks):
            protected += [f"{tasks[pk]}, which was given this schedule after you were asked" for pk in sorted(unseen)]
        else:
            request.session.pop(key, None)
        return *found, protected


class CrontabAdmin(CronPreview, ScheduleAdmin):
    form = CrontabForm
    list_display = ("__str__", "meaning")

    def get_queryset(self, request: HttpRequest) -> QuerySet[CrontabSchedule]:
        return loadable(super().get_queryset(request))

    def get_fields(self, request: HttpRequest, obj: Any = None) -> tuple[str, ...]:
        if obj and not self.has_change_permission(request, obj):
            return ("meaning",)
        return ("cron",)

    def get_readonly_fields(self, request: HttpRequest, obj: Model | None = None) -> tuple[str, ...]:
        return ("meaning",)

    @admin.display
    def meaning(self, crontab: CrontabSchedule) -> str:
        try:
            return parse(cronfield.of_crontab(crontab)).words()
        except BadSchedule as error:
            return f"Broken. {error}"
