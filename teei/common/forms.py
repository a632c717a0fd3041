from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.dateformat import format as format_date

from teei.common.meetings import Meeting

FURTHEST = timedelta(days=2 * 366)


def when(moment: datetime) -> str:
    return format_date(timezone.localtime(moment), "D j M Y, H:i T")


def upcoming(moment: datetime) -> None:
    if moment <= (now := timezone.now()):
        raise ValidationError(f"This time has passed: it is now {when(now)}. Choose a later one.")
    if moment > now + FURTHEST:
        raise ValidationError("This is more than two years away. Check the date.")


class UpcomingField(forms.SplitDateTimeField):
    default_validators = [upcoming]


def clashes_of(meeting: Meeting) -> list[str]:
    return [
        f"{meeting.person(role)} is booked already: {other}, from {when(other.starts_at)} to {when(other.ends_at)}."
        for role, other in meeting.clashes().items()
    ]


def require_free(meeting: Meeting) -> None:
    """The admin validates and saves in one transaction, so the answer still holds when the meeting is booked."""
    meeting.lock_calendars()
    if clashes := clashes_of(meeting):
        raise ValidationError(clashes)


class EditForm(forms.ModelForm):
    """Saves only what its user changed, so a page that was left open does not undo a job's work or a colleague's."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.is_new = self.instance._state.adding
        if not self.is_new and self.remembers():
            for field in self.fields.values():
                field.show_hidden_initial = True

    def remembers(self) -> bool:
        """Whether the page carries the values that it first showed."""
        return not self.is_bound or any(self.add_initial_prefix(name) in self.data for name in self.fields)

    def clean(self) -> dict[str, Any]:
        super().clean()
        if not self.is_new:
            editable = self.base_fields.keys()  # Not the id that a list adds to each of its rows.
            for name in editable - set(self.changed_data):
                self.cleaned_data.pop(name, None)
        if not self.errors:
            self.check(self.cleaned_data)
        return self.cleaned_data

    def check(self, data: dict[str, Any]) -> None:
        """Rules across fields, once each is valid. For a row that exists, `data` has only what was changed."""
