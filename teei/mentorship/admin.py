from datetime import timedelta
from typing import Any

from django.contrib import admin

from teei.common import steps
from teei.common.admin import PersonAdmin
from teei.common.forms import EditForm, require_free
from teei.common.meeting_admin import MeetingAdmin
from teei.mentorship.models import Mentee, Mentor, Session

admin.site.register([Mentor, Mentee], PersonAdmin)


class SessionForm(EditForm):
    def check(self, data: dict[str, Any]) -> None:
        if data["ends_at"] <= data["starts_at"]:
            self.add_error("ends_at", "It must end after it starts.")
        elif data["ends_at"] - data["starts_at"] > timedelta(hours=12):
            self.add_error("ends_at", "A session lasts at most 12 hours. Check the date.")
        else:
            require_free(Session(**data))


@admin.register(Session)
class SessionAdmin(MeetingAdmin):
    form = SessionForm
    steps = [steps.SEND_LINKS, steps.CANCEL]
    add_fields = ["mentor", "mentee", "starts_at", "ends_at"]
    fields = ["status", "mentor", "mentee", "starts_at", "ends_at", "room"]
    list_display = ["starts_at", "status", "mentee", "mentor", "room"]
    search_fields = ["mentee__name", "mentor__name"]
    autocomplete_fields = ["mentor", "mentee"]
