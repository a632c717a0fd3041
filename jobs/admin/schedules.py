"""The admin of the schedule rows, which tasks share."""

from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet, TextField
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern, path
from django_celery_beat import admin as stock
from django_celery_beat.models import CrontabSchedule

from teei.jobs import conf
from teei.jobs.admin import cronfield, edits
from teei.jobs.admin.forms import CrontabForm
from teei.jobs.owner import rows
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
        preview = cronfield.preview(request.GET.get("line", ""), request.GET.get("zone") or rows.app_zone())
        return render(request, "teei_jobs/preview.html", {"preview": preview})


class ScheduleAdmin(stock.ScheduleAdmin):
    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).using(conf.database())

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        with edits.recorded(request, obj.periodictask_set.values_list("pk", flat=True) if change else []):
            obj.save(using=conf.database())


class CrontabAdmin(CronPreview, ScheduleAdmin):
    form = CrontabForm
    list_display = ("__str__", "meaning")

    def get_queryset(self, request: HttpRequest) -> QuerySet[CrontabSchedule]:
        return loadable(super().get_queryset(request))

    def get_fields(self, request: HttpRequest, obj: Any = None) -> tuple[str, ...]:
        if obj and not self.has_change_permission(request, obj):
            return ("meaning",)
        return ("cron", "change_all") if obj and obj.periodictask_set.count() > 1 else ("cron",)

    def get_readonly_fields(self, request: HttpRequest, obj: Model | None = None) -> tuple[str, ...]:
        return ("meaning",)

    @admin.display
    def meaning(self, crontab: CrontabSchedule) -> str:
        try:
            return parse(cronfield.of_crontab(crontab)).words()
        except BadSchedule as error:
            return f"Broken. {error}"
