"""What the admins of django-celery-beat's tables have in common."""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any

from django.contrib import admin, messages
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.urls import URLPattern
from django_celery_beat.models import PeriodicTask

from teei.jobs import conf, db
from teei.jobs.admin import edits
from teei.jobs.admin.once import once
from teei.jobs.schedule.clamping import clamped_times

# One for all rows, since two saves also clash over a name, or over a schedule that they share.
TAKE_TURNS = "SELECT pg_advisory_xact_lock(hashtext('teei:saving a form'), 0)"


class RowAdmin(admin.ModelAdmin):
    """Its form is a `MergingForm`."""

    change_form_template = "teei_jobs/edit_form.html"

    def tasks_of(self, objects: Iterable[Model]) -> QuerySet[PeriodicTask]:
        """The periodic tasks that are deleted with these."""
        raise NotImplementedError

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).using(conf.database())

    @property
    def urls(self) -> list[URLPattern]:
        urls = self.get_urls()
        for url in urls:
            if isinstance(url, URLPattern):
                url.callback = _tolerant(url.callback)
        return urls

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        view = partial(super().changeform_view, request, *args, **kwargs)
        return once(request, partial(_in_turn, view)) if request.method == "POST" else view()

    def store(self, request: HttpRequest, form: Any, task_ids: list[int]) -> None:
        with edits.recorded(request, task_ids, form.cleaned_data.get("why", "")):
            form.store()
        if form.kept:
            messages.info(request, f"Kept what was changed elsewhere while you edited: {', '.join(form.kept)}.")

    def delete_model(self, request: HttpRequest, obj: Model) -> None:
        self.delete_queryset(request, self.get_queryset(request).filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        with edits.deleting(request, self.tasks_of(queryset).values_list("pk", flat=True)):
            super().delete_queryset(request, queryset)


def _in_turn(save: Callable[[], HttpResponse]) -> HttpResponse:
    """No other form is saved between reading the row and writing it."""
    with db.atomic():
        db.rows(TAKE_TURNS)
        return save()


def _tolerant(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """A row may hold any time that PostgreSQL can, and an address any character."""

    @wraps(view)
    def tolerant(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if "%00" in (query := request.META.get("QUERY_STRING", "")):  # PostgreSQL cannot even search for one.
            request.GET = QueryDict(query.replace("%00", "%EF%BF%BD"))
        with clamped_times():
            response: Any = view(request, *args, **kwargs)
            if render := getattr(response, "render", None):  # Its template reads rows too, after any middleware.
                response.render = clamped_times()(render)
        return response

    return tolerant
