"""The pages around the list of periodic tasks: operations, groups and a day's load."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME, AdminForm
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, re_path, reverse

from teei.jobs import db
from teei.jobs.admin import heatmap
from teei.jobs.admin.operating import MOST_TARGETS, OPERATIONS, Target, label
from teei.jobs.errors import Refused
from teei.jobs.reports import tasks

URL = "django_celery_beat_periodictask"


class Pages(admin.ModelAdmin):
    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        return [
            path("load/", view(self.load_view), name=f"{URL}_load"),
            path("groups/", view(self.groups_view), name=f"{URL}_groups"),
            re_path(r"^groups/(pause|resume)/$", view(self.group_view), name=f"{URL}_group"),
            re_path(rf"^([0-9]+)/({'|'.join(OPERATIONS)})/$", view(self.task_view), name=f"{URL}_operate"),
            *super().get_urls(),
        ]

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("teei_jobs.operate_run") and self.has_view_permission(request)

    def load_view(self, request: HttpRequest) -> HttpResponse:
        self._require(request, "view")
        return self._page(request, "teei_jobs/load.html", title="Load by day", **heatmap.page(request.GET))

    def groups_view(self, request: HttpRequest) -> HttpResponse:
        self._require(request, "view")
        return self._page(request, "teei_jobs/groups.html", title="Groups", groups=tasks.groups(db.now()))

    def group_view(self, request: HttpRequest, name: str) -> HttpResponse:
        return self.operate(request, name, [request.GET.get("group", "")], self._url("groups"))

    def task_view(self, request: HttpRequest, object_id: str, name: str) -> HttpResponse:
        self._require(request, OPERATIONS[name].needs)
        if not (task := self.get_object(request, object_id)):
            raise Http404("There is no such periodic task.")
        return self.operate(request, name, [task], self._url("change", task.pk))

    def operate(self, request: HttpRequest, name: str, targets: Sequence[Target], back: str) -> HttpResponse:
        """Ask, then do. As an action of the list it posts back to the list, with the same selection."""
        self._require(request, OPERATIONS[name].needs)
        try:
            if len(targets) > MOST_TARGETS:
                raise Refused(f"Select {MOST_TARGETS:,} tasks at most. A group can be paused as a whole.")
            form = OPERATIONS[name](targets, request.POST if "_apply" in request.POST else None)
        except Refused as refusal:
            messages.error(request, str(refusal))
            return redirect(back)
        if form.is_valid() and form.perform(request):
            return redirect(back)
        kept = ("action", "select_across", ACTION_CHECKBOX_NAME)
        return self._page(
            request,
            form.template,
            title=f"{form.verb} {label(targets[0]) if len(targets) == 1 else f'{len(targets)} tasks'}",
            form=form,
            fieldsets=AdminForm(form, [(None, {"fields": list(form.fields)})], {}),  # type: ignore[arg-type]
            names=[label(target) for target in targets],
            selection=[(key, value) for key in kept for value in request.POST.getlist(key)],
            back=back,
        )

    def _require(self, request: HttpRequest, permission: str) -> None:
        if not getattr(self, f"has_{permission}_permission")(request):
            raise PermissionDenied

    def _url(self, name: str, *args: Any) -> str:
        return reverse(f"admin:{URL}_{name}", args=args, current_app=self.admin_site.name)

    def _page(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = {"opts": self.opts, "may_operate": self.has_operate_permission(request)}
        return TemplateResponse(request, template, {**self.admin_site.each_context(request), **shared, **context})
