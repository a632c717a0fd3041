from datetime import datetime, timedelta
from typing import Any, ClassVar, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from teei.common.calendar import in_one_place
from teei.common.meetings import OVERRUN, Meeting, Meetings, Status
from teei.tutoring.models.people import Learner, Tutor

LESSON = timedelta(minutes=45)
ANSWER_WITHIN = timedelta(hours=24)
ROOM_AHEAD = timedelta(hours=1)


class Bookings(Meetings):
    def unanswered(self, now: datetime) -> Self:
        return self.filter(status=Status.REQUESTED, answer_by__lte=now).with_people()

    def near(self, now: datetime) -> Self:
        return self.filter(starts_at__lte=now + ROOM_AHEAD)

    def with_idle_room(self, now: datetime) -> Self:
        """The room of a lesson that takes place is left to close by itself."""
        may_have_one = ~Q(room_url="") | Q(ends_at__gt=now - OVERRUN)
        return self.near(now).filter(may_have_one, status=Status.CANCELLED, room_deleted_at=None)


class Booking(Meeting):
    people = {"host": "tutor", "guest": "learner"}
    noun = "lesson"

    tutor = models.ForeignKey(Tutor, models.PROTECT, related_name="bookings")
    learner = models.ForeignKey(Learner, models.PROTECT, related_name="bookings")
    answer_by = models.DateTimeField(null=True, blank=True)

    objects: ClassVar = Bookings.as_manager()

    class Meta(Meeting.Meta):
        constraints = [*Meeting.Meta.constraints, in_one_place("tutor"), in_one_place("learner")]

    @classmethod
    def draft(cls, tutor: Tutor, learner: Learner, starts_at: datetime, **fields: Any) -> Self:
        """A lesson that `book` has yet to store."""
        return cls(tutor=tutor, learner=learner, starts_at=starts_at, ends_at=starts_at + LESSON, **fields)

    def as_request(self) -> Self:
        self.status, self.answer_by = Status.REQUESTED, min(timezone.now() + ANSWER_WITHIN, self.starts_at)
        return self

    def accept(self) -> bool:
        # Only a row that predates the constraints can clash.
        possible = self.starts_at > timezone.now() and not self.clashes()
        return possible and self.move(Status.REQUESTED, Status.CONFIRMED)

    def decline(self) -> bool:
        return self.move(Status.REQUESTED, Status.DECLINED)

    def expire(self) -> bool:
        return self.move(Status.REQUESTED, Status.DECLINED, "expired")

    def take_opening(self) -> None:
        Opening.objects.update_or_create(tutor=self.tutor, starts_at=self.starts_at, defaults={"held_for": self})

    def free_opening(self) -> None:
        # Found by its holder, not by its time: it may have been given to another booking since.
        Opening.objects.filter(held_for=self).update(held_for=None)

    def order_room(self) -> None:
        from teei.tutoring.tasks import create_room  # The jobs import the models.

        if self.starts_at <= timezone.now() + ROOM_AHEAD:  # A later lesson can wait for `create_rooms`.
            create_room.enqueue(self.pk)


class Opening(models.Model):
    """A time in a tutor's calendar, free or held for one booking."""

    tutor = models.ForeignKey(Tutor, models.CASCADE, related_name="openings")
    starts_at = models.DateTimeField()
    held_for = models.OneToOneField(Booking, models.SET_NULL, null=True, blank=True)

    class Meta:
        ordering = ["-starts_at"]
        constraints = [models.UniqueConstraint(fields=["tutor", "starts_at"], name="one_opening_at_a_time")]

    def __str__(self) -> str:
        return f"{self.tutor}, {timezone.localtime(self.starts_at):%a %d %b %H:%M %Z}"

    def request(self, learner: Learner) -> Booking | None:
        return self._hold_for(Booking.draft(self.tutor, learner, self.starts_at).as_request())

    def book(self, learner: Learner, **fields: Any) -> Booking | None:
        """Returns None if the tutor or the learner is booked already."""
        return self._hold_for(Booking.draft(self.tutor, learner, self.starts_at, **fields))

    def _hold_for(self, lesson: Booking) -> Booking | None:
        if not lesson.book():
            return None
        self.held_for = lesson
        return lesson
