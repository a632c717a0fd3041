from typing import Any

from django.contrib import admin, messages
from django.db import connection, models, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.defaultfilters import pluralize

from teei.common.forms import EditForm, UpcomingField
from teei.common.meetings import Meeting


class InUse(Exception):
    """Rows that were not deleted. Each argument names one, and says what to do."""


class SiteAdmin(admin.ModelAdmin):
    """For rows that staff edit. A form may be saved twice, late, or while a job changes its row."""

    form = EditForm
    formfield_overrides = {models.DateTimeField: {"form_class": UpcomingField}}

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        with transaction.atomic():
            if request.method == "POST":
                self.take_turn()
            return super().changeform_view(request, *args, **kwargs)

    def take_turn(self) -> None:
        """One form of a kind at a time, so the second click on Save is validated against what the first stored."""
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtext('teei:form'), hashtext(%s))", [self.opts.label])

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        row = super().get_object(request, object_id, from_field)
        return self.to_change(row) if row and request.method == "POST" else row

    def to_change(self, row: models.Model) -> Any:
        return self.locked([row]).first()

    def locked(self, rows: Any) -> models.QuerySet[Any]:
        """As they are now. No job can change them until the transaction ends."""
        chosen = self.model._default_manager.filter(pk__in=[row.pk for row in rows])
        return chosen.select_for_update(no_key=True).order_by("pk")

    def get_changelist_form(self, request: HttpRequest, **kwargs: Any) -> Any:
        return super().get_changelist_form(request, form=EditForm, **kwargs)

    def why_keep(self, row: Any) -> str:
        """Why the row must not be deleted and what to do instead, or nothing if it may go."""
        return ""

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django asks this before it deletes, from a row's page and from the list alike."""
        with transaction.atomic():
            if kept := [f"{row} was not deleted. {why}" for row in self.locked(objs) if (why := self.why_keep(row))]:
                raise InUse(*kept)
        return super().get_deleted_objects(objs, request)

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        try:
            return super().delete_view(request, object_id, extra_context)
        except InUse as refusal:
            return self.refuse(request, refusal, "../change/")

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        try:
            with transaction.atomic():
                return super().response_action(request, *args, **kwargs)
        except InUse as refusal:
            return self.refuse(request, refusal, request.get_full_path())

    def refuse(self, request: HttpRequest, refusal: InUse, then: str) -> HttpResponse:
        for reason in refusal.args:
            messages.error(request, reason)
        return HttpResponseRedirect(then)


class PersonAdmin(SiteAdmin):
    list_display = ["name", "email", "time_zone"]
    search_fields = ["name", "email"]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.save()
        if not change or obj.email == form.initial["email"]:
            return
        for model in (link.related_model for link in obj._meta.related_objects):
            if issubclass(model, Meeting) and (count := model.objects.forget_links_of(obj)):
                messages.warning(
                    request,
                    f"The links for {count} confirmed {model.noun}{pluralize(count)} went to the old address. "
                    "Reminders will go to the new one. For any that is soon, use Send links again.",
                )


class LogAdmin(admin.ModelAdmin):
    """Rows that only jobs write."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
