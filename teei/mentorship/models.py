from datetime import datetime
from typing import ClassVar, Self

from django.db import models

from teei.common.calendar import in_one_place
from teei.common.meetings import OVERRUN, Meeting, Meetings, Status
from teei.common.people import Person


class Mentor(Person):
    pass


class Mentee(Person):
    pass


class Sessions(Meetings):
    def with_idle_room(self, now: datetime) -> Self:
        over = models.Q(ends_at__lte=now - OVERRUN) | models.Q(status=Status.CANCELLED)
        return self.filter(over, room_deleted_at=None)


class Session(Meeting):
    """Its room is made as soon as it is booked, and deleted when it is over."""

    people = {"host": "mentor", "guest": "mentee"}
    noun = "mentoring session"

    mentor = models.ForeignKey(Mentor, models.PROTECT)
    mentee = models.ForeignKey(Mentee, models.PROTECT)

    objects: ClassVar = Sessions.as_manager()

    class Meta(Meeting.Meta):
        constraints = [*Meeting.Meta.constraints, in_one_place("mentor"), in_one_place("mentee")]

    def order_room(self) -> None:
        from teei.mentorship.tasks import create_room  # The jobs import the models.

        create_room.enqueue(self.pk)
