from datetime import datetime, timedelta
from typing import Any, Self

from django.db import models, transaction
from django.utils import timezone

from teei.common.meetings import ROLES, Meeting, Meetings, Status
from teei.tutoring.models.people import Learner, Tutor

LESSON = timedelta(minutes=45)
ANSWER_WITHIN = timedelta(hours=24)
ROOM_AHEAD = timedelta(hours=1)


class Bookings(Meetings):
    def unanswered(self, now: datetime) -> Self:
        return self.filter(status=Status.REQUESTED, answer_by__lte=now).with_people()

    def without_room(self, now: datetime) -> Self:
        return self.confirmed().filter(room_url="", starts_at__lte=now + ROOM_AHEAD, ends_at__gt=now)


class Booking(Meeting):
    people = {"host": "tutor", "guest": "learner"}
    noun = "lesson"

    tutor = models.ForeignKey(Tutor, models.PROTECT, related_name="bookings")
    learner = models.ForeignKey(Learner, models.PROTECT, related_name="bookings")
    answer_by = models.DateTimeField(null=True, blank=True)

    objects = Bookings.as_manager()

    @transaction.atomic
    def accept(self) -> bool:
        if accepted := self.change(Status.REQUESTED, status=Status.CONFIRMED):
            self.notify("guest", "accepted")
        return accepted

    def decline(self) -> bool:
        return self._call_off(Status.REQUESTED, Status.DECLINED, "called_off")

    def expire(self) -> bool:
        return self._call_off(Status.REQUESTED, Status.DECLINED, "expired")

    def cancel(self) -> bool:
        return self._call_off(Status.CONFIRMED, Status.CANCELLED, "called_off")

    @transaction.atomic
    def _call_off(self, expected: Status, status: Status, template: str) -> bool:
        if not self.change(expected, status=status):
            return False
        self.free_opening()
        for role in ROLES:
            self.notify(role, template)
        return True

    def free_opening(self) -> None:
        # Found by its holder, not by its time: it may have been given to another booking since.
        Opening.objects.filter(held_for=self).update(held_for=None)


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

    def is_free(self) -> bool:
        """Whether no lesson of the tutor's overlaps it. The answer holds until the transaction ends."""
        Tutor.objects.select_for_update(no_key=True).get(pk=self.tutor_id)
        overlapping = self.tutor.openings.filter(
            starts_at__gt=self.starts_at - LESSON, starts_at__lt=self.starts_at + LESSON
        )
        return not overlapping.exclude(held_for=None).exists()

    def request(self, learner: Learner) -> Booking | None:
        answer_by = min(timezone.now() + ANSWER_WITHIN, self.starts_at)
        return self.book(learner, status=Status.REQUESTED, answer_by=answer_by)

    @transaction.atomic
    def book(self, learner: Learner, **fields: Any) -> Booking | None:
        """Returns None if the tutor is booked already."""
        if not self.is_free():
            return None
        self.held_for = Booking.objects.create(
            tutor=self.tutor, learner=learner, starts_at=self.starts_at, ends_at=self.starts_at + LESSON, **fields
        )
        self.save(update_fields=["held_for"])
        return self.held_for
