from datetime import datetime, timedelta
from typing import Self

from django.db import models
from django.db.models import Max, Q

from teei.common.meetings import Status
from teei.common.people import Person
from teei.jobs.outbox import send_mail

LAPSED_AFTER = timedelta(days=30)
LOST_AFTER = timedelta(days=90)


class Tutor(Person):
    def send_digest(self, since: datetime) -> None:
        bookings = self.bookings.select_related("learner").order_by("starts_at")
        lessons = bookings.filter(
            status=Status.CONFIRMED, starts_at__gte=since, starts_at__lt=since + timedelta(days=1)
        )
        letter = self.letter("digest", lessons=lessons, requests=bookings.filter(status=Status.REQUESTED))
        send_mail(letter, key=f"{self.key}:digest:{since:%F}")


class Learners(models.QuerySet):
    def lapsed(self, now: datetime) -> Self:
        """Those whose last lesson was one to three months ago, with none to come."""
        return (
            self.filter(wants_news=True)
            .exclude(bookings__status__in=[Status.REQUESTED, Status.CONFIRMED])
            .annotate(last_lesson=Max("bookings__starts_at", filter=Q(bookings__status=Status.ATTENDED)))
            .filter(last_lesson__range=(now - LOST_AFTER, now - LAPSED_AFTER))
        )


class Learner(Person):
    follows = models.ManyToManyField(Tutor, related_name="followers", blank=True)
    device = models.CharField(
        max_length=255, blank=True, help_text="The push token of their phone, if they have the app."
    )
    wants_news = models.BooleanField(default=True, help_text="If not, they hear only about their own bookings.")

    last_lesson: datetime  # Only on those that `lapsed` returns.

    objects = Learners.as_manager()
