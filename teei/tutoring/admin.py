from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.utils import timezone

from teei.common.admin import LogAdmin, PersonAdmin, row_action
from teei.tutoring import tasks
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

admin.site.register(Tutor, PersonAdmin)


@admin.register(Learner)
class LearnerAdmin(PersonAdmin):
    list_display = ["name", "email", "time_zone", "wants_news"]
    autocomplete_fields = ["follows"]

    def save_model(self, request: HttpRequest, obj: Learner, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not change:
            LifecycleEmail.objects.queue(obj, LifecycleEmail.Kind.WELCOME)


class OpeningForm(forms.ModelForm):
    request_for = forms.ModelChoiceField(
        Learner.objects.all(), required=False, help_text="Holds it for this learner until the tutor answers."
    )

    def clean(self) -> None:
        super().clean()
        data = self.cleaned_data
        if self.errors or not data["request_for"]:
            return
        opening = self.instance if self.instance.pk else Opening(tutor=data["tutor"], starts_at=data["starts_at"])
        if opening.starts_at <= timezone.now():
            self.add_error("request_for", "This opening has passed. Choose a later one.")
        elif not opening.is_free():
            self.add_error("request_for", "The tutor is booked already at this time. Choose another opening.")


@admin.register(Opening)
class OpeningAdmin(admin.ModelAdmin):
    form = OpeningForm
    fields = ["tutor", "starts_at", "held_for", "request_for"]
    list_display = ["starts_at", "tutor", "held_for"]
    list_filter = [("held_for", admin.EmptyFieldListFilter)]
    list_select_related = ["tutor", "held_for__tutor", "held_for__learner"]
    autocomplete_fields = ["tutor"]

    def get_readonly_fields(self, request: HttpRequest, obj: Opening | None = None) -> list[str]:
        return ["tutor", "starts_at", "held_for"] if obj else ["held_for"]

    def save_model(self, request: HttpRequest, obj: Opening, form: Any, change: bool) -> None:
        if not change:
            obj.save()
        if learner := form.cleaned_data["request_for"]:
            obj.request(learner)


@admin.register(Booking)
class BookingAdmin(admin.ModelAdmin):
    """A booking is made from an opening and changed by actions: saving a form could undo a job's change."""

    list_display = ["starts_at", "status", "learner", "tutor", "answer_by", "has_room"]
    list_filter = ["status"]
    search_fields = ["learner__name", "tutor__name"]
    actions = [
        row_action(Booking.accept, "accepted", "it is no longer a request"),
        row_action(Booking.decline, "declined", "it is no longer a request"),
        row_action(Booking.cancel, "cancelled", "it is not confirmed"),
    ]

    @admin.display(boolean=True)
    def has_room(self, booking: Booking) -> bool:
        return bool(booking.room_url)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Booking | None = None) -> bool:
        return obj is None and super().has_change_permission(request)


@admin.register(RecurringBooking)
class RecurringBookingAdmin(admin.ModelAdmin):
    list_display = ["learner", "tutor", "first_lesson", "weeks_booked", "active"]
    autocomplete_fields = ["tutor", "learner"]

    def get_readonly_fields(self, request: HttpRequest, obj: RecurringBooking | None = None) -> list[str]:
        return ["tutor", "learner", "first_lesson"] if obj else []

    def save_model(self, request: HttpRequest, obj: RecurringBooking, form: Any, change: bool) -> None:
        obj.save(update_fields=form.changed_data if change else None)


@admin.register(Recording)
class RecordingAdmin(admin.ModelAdmin):
    list_display = ["booking", "booking__ends_at", "on_hold", "deleted_at"]
    list_select_related = ["booking__tutor", "booking__learner"]
    raw_id_fields = ["booking"]

    def save_model(self, request: HttpRequest, obj: Recording, form: Any, change: bool) -> None:
        obj.save(update_fields=form.changed_data if change else None)


@admin.register(Notice)
class NoticeAdmin(admin.ModelAdmin):
    list_display = ["tutor", "until"]
    ordering = ["-until"]
    autocomplete_fields = ["tutor"]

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
