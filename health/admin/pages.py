"""What every page of the dashboard shares: who may see it, how it is rendered, and how it acts."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern, path
from django.utils.http import url_has_allowed_host_and_scheme

from teei.health.admin.operations import ById
from teei.health.checkup import blinded_by
from teei.jobs import db
from teei.jobs.admin.operation import OperationPages
from teei.jobs.reports import clamped_times

UNREACHABLE = "The database that holds the jobs is not answering, so no job can start or commit. Check PostgreSQL."


class Pages(OperationPages):
    """A ModelAdmin only to be on the admin's index. It has none of the pages that add, change or delete a row."""

    frame = "teei_health/frame.html"
    permission = "teei_jobs.view_run"
    operations: tuple[type[ById], ...] = ()

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(self.permission)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {"view": self.has_view_permission(request)}

    def get_urls(self) -> list[URLPattern]:
        return [self.route(f"{each.name}/", self.operate, each.name, operation=each) for each in self.operations]

    def route(self, pattern: str, view: Callable[..., HttpResponse], name: str, **extra: Any) -> URLPattern:
        def guarded(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            request.current_app = self.admin_site.name
            if unfit := db.unfit():
                return self.notice(request, "Jobs cannot run here", unfit, 503)
            try:
                with clamped_times():
                    return view(request, **kwargs)
            except db.OUTAGE as error:
                if db.sqlstate(error) in (db.READ_ONLY, db.LOCKED):
                    return self.notice(request, "The database cannot be used", blinded_by(error).reason, 503)
                return self.notice(request, "The database is unreachable", UNREACHABLE, 503)

        full_name = f"{self.opts.app_label}_{self.opts.model_name}_{name}".rstrip("_")
        return path(pattern, self.admin_site.admin_view(guarded), extra, name=full_name)

    def page(self, request: HttpRequest, template: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
        # The pages have tabs of their own, and need the sidebar's width.
        shared = {**self.admin_site.each_context(request), "is_nav_sidebar_enabled": False, "tab": self.opts.model_name}
        if "X-Refresh" in request.headers:
            shared["messages"] = ()  # Rendering them would take them from the page that another tab is loading.
        return render(request, template, {**shared, **context}, status=status)

    def notice(self, request: HttpRequest, title: str, text: str, status: int) -> HttpResponse:
        return self.page(
            request, "teei_health/notice.html", {"title": title, "text": text, "grave": status >= 500}, status
        )

    def require(self, request: HttpRequest, permission: str) -> None:
        if not request.user.has_perm(permission):
            raise PermissionDenied

    def operate(self, request: HttpRequest, operation: type[ById]) -> HttpResponse:
        self.require(request, operation.permission)
        back = request.GET.get("next", "")
        if not (back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)):
            back = self.address("teei_health_overview")
        return self.ask_then_do(request, partial(operation.on, request.GET.getlist("id")), back, confirmed=True)
