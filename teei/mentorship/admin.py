from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from teei.common.admin import PersonAdmin, row_action
from teei.mentorship import tasks
from teei.mentorship.models import Mentee, Mentor, Session

admin.site.register([Mentor, Mentee], PersonAdmin)


@admin.register(Session)
class SessionAdmin(admin.ModelAdmin):
    """To move a session, cancel it and book another, which gets its own room and reminders."""

    list_display = ["starts_at", "status", "mentee", "mentor", "room_deleted_at"]
    list_filter = ["status"]
    search_fields = ["mentee__name", "mentor__name"]
    autocomplete_fields = ["mentor", "mentee"]
    actions = [row_action(Session.cancel, "cancelled", "it is not confirmed")]

    def get_fields(self, request: HttpRequest, obj: Session | None = None) -> Any:
        return super().get_fields(request, obj) if obj else ["mentor", "mentee", "starts_at", "ends_at"]

    def has_change_permission(self, request: HttpRequest, obj: Session | None = None) -> bool:
        return obj is None and super().has_change_permission(request)

    def save_model(self, request: HttpRequest, obj: Session, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        tasks.create_room.enqueue(obj.pk)
