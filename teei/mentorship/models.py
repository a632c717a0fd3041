from datetime import datetime
from typing import Self

from django.db import models, transaction
from django.utils import timezone

from teei.common.meetings import OVERRUN, ROLES, Meeting, Meetings, Status
from teei.common.people import Person
from teei.services.video import Video


class Mentor(Person):
    pass


class Mentee(Person):
    pass


class Sessions(Meetings):
    def with_idle_room(self, now: datetime) -> Self:
        over = models.Q(ends_at__lte=now - OVERRUN) | models.Q(status=Status.CANCELLED)
        return self.filter(over, room_deleted_at=None).exclude(room_url="")


class Session(Meeting):
    """Its room is made as soon as it is booked, and deleted when it is over."""

    people = {"host": "mentor", "guest": "mentee"}
    noun = "mentoring session"

    mentor = models.ForeignKey(Mentor, models.PROTECT)
    mentee = models.ForeignKey(Mentee, models.PROTECT)
    room_deleted_at = models.DateTimeField(null=True, blank=True)

    objects = Sessions.as_manager()

    @transaction.atomic
    def cancel(self) -> bool:
        if cancelled := self.change(Status.CONFIRMED, status=Status.CANCELLED):
            for role in ROLES:
                self.notify(role, "called_off")
        return cancelled

    def delete_room(self, video: Video) -> None:
        if Session.objects.filter(pk=self.pk, room_deleted_at=None).update(room_deleted_at=timezone.now()):
            video.delete_room(self.room_name)  # If this fails, the update above is rolled back.
