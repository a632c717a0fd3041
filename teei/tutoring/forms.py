from datetime import timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone

from teei.common.forms import EditForm, require_free, upcoming, when
from teei.tutoring.models import Booking, Learner, Notice, RecurringBooking


class BookingForm(EditForm):
    agreed = forms.BooleanField(
        label="The tutor has agreed already",
        required=False,
        help_text="Confirms it at once. Otherwise it is a request, and the tutor is asked by email.",
    )

    def check(self, data: dict[str, Any]) -> None:
        lesson = Booking.draft(data["tutor"], data["learner"], data["starts_at"])
        require_free(lesson)
        self.instance = lesson if data["agreed"] else lesson.as_request()  # With the fields that the form lacks.


class OpeningForm(EditForm):
    request_for = forms.ModelChoiceField(
        Learner.objects.all(), required=False, help_text="Asks the tutor by email, and holds it for this learner."
    )

    def check(self, data: dict[str, Any]) -> None:
        if learner := data.get("request_for"):
            starts_at = data.get("starts_at") or self.instance.starts_at
            upcoming(starts_at)
            require_free(Booking.draft(data.get("tutor") or self.instance.tutor, learner, starts_at))


class RecurringBookingForm(EditForm):
    def check(self, data: dict[str, Any]) -> None:
        if not self.is_new:
            return
        same = {name: data[name] for name in ("tutor", "learner", "first_lesson")}
        if RecurringBooking.objects.filter(**same, active=True).exists():
            raise ValidationError("This weekly lesson is in the list already.")
        require_free(Booking.draft(*same.values()))


class NoticeForm(EditForm):
    def check(self, data: dict[str, Any]) -> None:
        now = timezone.now()
        if data.get("until", now) > now + timedelta(days=1):
            self.add_error("until", "A notice is for now, and lasts a day at most. Check the date.")
        elif not self.is_new and self.instance.is_over():
            raise ValidationError("This notice is over. Add a new one, so that the followers are told.")
        elif self.is_new and (live := Notice.objects.filter(tutor=data["tutor"], until__gt=now).first()):
            raise ValidationError(
                f"{live.tutor} has a notice already, until {when(live.until)}, so no second one was added."
            )


class RecordingForm(EditForm):
    def check(self, data: dict[str, Any]) -> None:
        if data.get("on_hold") and (deleted_at := self.instance.deleted_at):
            self.add_error("on_hold", f"The recording is gone: it was erased on {when(deleted_at)}.")
