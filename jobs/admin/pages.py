"""The pages around the list of periodic tasks: operations, groups and a day's load."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, re_path

from teei.jobs import db
from teei.jobs.admin import heatmap
from teei.jobs.admin.operation import OperationPages
from teei.jobs.admin.task_operations import OPERATIONS, Target
from teei.jobs.reports import groups

URL = "django_celery_beat_periodictask"


class Pages(OperationPages):
    frame = "teei_jobs/page.html"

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
        return self.page(request, "teei_jobs/load.html", {"title": "Load by day", **heatmap.page(request.GET)})

    def groups_view(self, request: HttpRequest) -> HttpResponse:
        self._require(request, "view")
        return self.page(request, "teei_jobs/groups.html", {"title": "Groups", "groups": groups.every(db.now())})

    def group_view(self, request: HttpRequest, name: str) -> HttpResponse:
        return self.operate(request, name, [request.GET.get("group", "")], self.address(f"{URL}_groups"))

    def task_view(self, request: HttpRequest, object_id: str, name: str) -> HttpResponse:
        self._require(request, OPERATIONS[name].needs)
        if not (task := self.get_object(request, object_id)):
            raise Http404("There is no such periodic task.")
        return self.operate(request, name, [task], self.address(f"{URL}_change", task.pk))

    def operate(self, request: HttpRequest, name: str, targets: Sequence[Target], back: str) -> HttpResponse:
        """As an action of the list it posts back to the list, with the same selection."""
        self._require(request, OPERATIONS[name].needs)
        kept = ("action", "select_across", ACTION_CHECKBOX_NAME)
        selection = [(key, value) for key in kept for value in request.POST.getlist(key)]
        make_form = partial(OPERATIONS[name], targets)
        return self.ask_then_do(request, make_form, back, confirmed="_apply" in request.POST, selection=selection)

    def _require(self, request: HttpRequest, permission: str) -> None:
        if not getattr(self, f"has_{permission}_permission")(request):
            raise PermissionDenied

    def page(self, request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = {"opts": self.opts, "may_operate": self.has_operate_permission(request)}
        return TemplateResponse(request, template, {**self.admin_site.each_context(request), **shared, **context})
