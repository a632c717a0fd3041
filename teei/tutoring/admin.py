from datetime import datetime
from typing import Any

from django.contrib import admin
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html

from teei.common import steps
from teei.common.admin import LogAdmin, PersonAdmin, SiteAdmin
from teei.common.calendar import LIVE, Status
from teei.common.meeting_admin import MeetingAdmin
from teei.tutoring import forms, tasks
from teei.tutoring.models import (
    Booking,
    Learner,
    LifecycleEmail,
    Notice,
    Opening,
    PushMessage,
    Recording,
    RecurringBooking,
    Tutor,
)
from teei.tutoring.models.bookings import LESSON

admin.site.register(Tutor, PersonAdmin)


@admin.register(Learner)
class LearnerAdmin(PersonAdmin):
    list_display = ["name", "email", "time_zone", "wants_news"]
    autocomplete_fields = ["follows"]

    def save_model(self, request: HttpRequest, obj: Learner, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not change:
            LifecycleEmail.objects.queue(obj, LifecycleEmail.Kind.WELCOME)


class Free(admin.SimpleListFilter):
    title, parameter_name = "availability", "show"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("free", "Free to request")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Opening]) -> QuerySet[Opening]:
        if self.value() != "free":
            return queryset
        busy = Booking.objects.live().filter(
            tutor=OuterRef("tutor"), starts_at__lt=OuterRef("starts_at") + LESSON, ends_at__gt=OuterRef("starts_at")
        )
        return queryset.filter(~Exists(busy), starts_at__gt=timezone.now())


@admin.register(Opening)
class OpeningAdmin(SiteAdmin):
    form = forms.OpeningForm
    fields = ["tutor", "starts_at", "held_for", "request_for"]
    list_display = ["starts_at", "tutor", "booking"]
    list_filter = [Free, ("held_for", admin.EmptyFieldListFilter)]
    list_select_related = ["tutor", "held_for__tutor", "held_for__learner"]
    autocomplete_fields = ["tutor"]

    def booking(self, opening: Opening) -> str | None:
        if held := opening.held_for:
            return format_html('<a href="{}">{}</a>', reverse("admin:tutoring_booking_change", args=[held.pk]), held)
        if opening.starts_at > timezone.now():
            url = reverse("admin:tutoring_opening_change", args=[opening.pk])
            return format_html('<a class="addlink" href="{}">Request it for a learner</a>', url)
        return None

    def get_readonly_fields(self, request: HttpRequest, obj: Opening | None = None) -> list[str]:
        return ["tutor", "starts_at", "held_for"] if obj else ["held_for"]

    def to_change(self, row: Any) -> Any:
        return row  # Booking locks it, after the people. The other order could deadlock with a job.

    def save_model(self, request: HttpRequest, obj: Opening, form: Any, change: bool) -> None:
        if not change:
            obj.save()
        if learner := form.cleaned_data.get("request_for"):
            obj.request(learner)

    def why_keep(self, opening: Opening) -> str:
        if (held := opening.held_for) and held.status in LIVE:
            return f"It is held for {held}. {'Decline' if held.status == Status.REQUESTED else 'Cancel'} it first."
        return ""


@admin.register(Booking)
class BookingAdmin(MeetingAdmin):
    form = forms.BookingForm
    steps = [steps.ACCEPT, steps.DECLINE, steps.SEND_LINKS, steps.CANCEL]
    add_fields = ["tutor", "learner", "starts_at", "agreed"]
    fields = ["status", "tutor", "learner", "starts_at", "ends_at", "answer_by", "room"]
    list_display = ["starts_at", "status", "learner", "tutor", "answer_due"]
    search_fields = ["learner__name", "tutor__name"]
    autocomplete_fields = ["tutor", "learner"]
    change_list_template = "admin/bookings.html"

    @admin.display(description="answer by", ordering="answer_by")
    def answer_due(self, booking: Booking) -> datetime | None:
        return booking.answer_by if booking.status == Status.REQUESTED else None


@admin.register(RecurringBooking)
class RecurringBookingAdmin(SiteAdmin):
    form = forms.RecurringBookingForm
    list_display = ["learner", "tutor", "first_lesson", "weeks_booked", "active"]
    autocomplete_fields = ["tutor", "learner"]

    def get_readonly_fields(self, request: HttpRequest, obj: RecurringBooking | None = None) -> list[str]:
        return ["tutor", "learner", "first_lesson"] if obj else []

    def save_model(self, request: HttpRequest, obj: RecurringBooking, form: Any, change: bool) -> None:
        obj.save()
        if obj.active:
            obj.extend(timezone.now())  # The next lesson may start before the job's next slot.


@admin.register(Recording)
class RecordingAdmin(SiteAdmin):
    form = forms.RecordingForm
    list_display = ["booking", "booking__ends_at", "on_hold", "deleted_at"]
    list_select_related = ["booking__tutor", "booking__learner"]
    raw_id_fields = ["booking"]

    def get_readonly_fields(self, request: HttpRequest, obj: Recording | None = None) -> list[str]:
        return ["booking", "deleted_at"] if obj else []

    def why_keep(self, recording: Recording) -> str:
        return "" if recording.deleted_at else "The video service still has the file, which would then never be erased."


@admin.register(Notice)
class NoticeAdmin(SiteAdmin):
    form = forms.NoticeForm
    list_display = ["tutor", "until"]
    ordering = ["-until"]
    autocomplete_fields = ["tutor"]

    def get_readonly_fields(self, request: HttpRequest, obj: Notice | None = None) -> list[str]:
        return ["tutor"] if obj else []

    def save_model(self, request: HttpRequest, obj: Notice, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not change:
            tasks.announce.enqueue(str(obj.pk))


@admin.register(PushMessage)
class PushMessageAdmin(LogAdmin):
    list_display = ["learner", "notice__tutor", "state", "tried_at", "error"]
    list_filter = ["state"]


@admin.register(LifecycleEmail)
class LifecycleEmailAdmin(LogAdmin):
    list_display = ["learner", "kind", "state", "queued_at"]
    list_filter = ["kind", "state"]
