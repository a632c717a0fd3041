from datetime import UTC, datetime, timedelta

from django.db import models
from django.utils import timezone

from teei.jobs.outbox import send_mail
from teei.tutoring.models.bookings import Booking
from teei.tutoring.models.people import Learner, Tutor

HORIZON = timedelta(weeks=4)


class RecurringBooking(models.Model):
    """A weekly lesson, at the same time on the tutor's clock."""

    tutor = models.ForeignKey(Tutor, models.CASCADE)
    learner = models.ForeignKey(Learner, models.CASCADE)
    first_lesson = models.DateTimeField()
    active = models.BooleanField(default=True, help_text="Untick to book no more. Lessons already booked are kept.")
    weeks_booked = models.PositiveIntegerField(default=0, editable=False)

    def __str__(self) -> str:
        return f"{self.learner} with {self.tutor}, weekly"

    def lesson(self, week: int) -> datetime:
        # Weeks are added in the tutor's zone, so the hour holds when the clocks change.
        return (self.first_lesson.astimezone(self.tutor.time_zone) + timedelta(weeks=week)).astimezone(UTC)

    def extend(self, now: datetime) -> None:
        while (starts_at := self.lesson(self.weeks_booked)) <= now + HORIZON and self.take_week():
            if starts_at > max(now, timezone.now()):  # A run that is late must not book what has begun.
                self.book(starts_at)

    def take_week(self) -> bool:
        """Each week is taken once, so a lesson that was cancelled is not booked again."""
        unchanged = RecurringBooking.objects.filter(pk=self.pk, active=True, weeks_booked=self.weeks_booked)
        self.weeks_booked += 1
        return bool(unchanged.update(weeks_booked=self.weeks_booked))

    def book(self, starts_at: datetime) -> None:
        lesson = Booking.draft(self.tutor, self.learner, starts_at)
        if lesson.book() or self.learner.bookings.live().filter(tutor=self.tutor, starts_at=starts_at).exists():
            return
        letter = self.learner.letter(
            "week_taken", tutor=self.tutor, starts_at=starts_at, tutor_is_booked="host" in lesson.clashes()
        )
        send_mail(letter, key=f"recurring-{self.pk}:{self.learner.key}:taken:{starts_at:%F}")
