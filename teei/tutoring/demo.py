"""Made-up people, and a timetable that gives every job work at once and for some hours to come."""

from datetime import datetime, timedelta
from itertools import cycle
from typing import Any

from teei.common.demo import attendance, people, quarter_hours
from teei.common.meetings import Status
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


def populate(now: datetime) -> bool:
    """Returns whether it made a new timetable."""
    tutors, learners = people(Tutor, 4), people(Learner, 12)
    if not RecurringBooking.objects.filter(tutor__in=tutors).exists():
        history(tutors, learners, now)
    if Booking.objects.confirmed().filter(tutor=tutors[0], starts_at__gt=now).exists():
        return False
    if called_off := book(tutors[3], learners[9], now + timedelta(minutes=30)):
        called_off.cancel()
    timetable(tutors, learners[:10], now)
    notice(tutors[0], learners[:10])
    return True


def book(tutor: Tutor, learner: Learner, starts_at: datetime, **fields: Any) -> Booking | None:
    lesson = Booking.draft(tutor, learner, starts_at, **fields)
    return lesson if lesson.book() else None


def history(tutors: list[Tutor], learners: list[Learner], now: datetime) -> None:
    RecurringBooking.objects.create(tutor=tutors[3], learner=learners[0], first_lesson=now + timedelta(days=2))
    for weeks_ago, lapsed in enumerate(learners[10:], start=5):
        then = now - timedelta(weeks=weeks_ago)
        if lesson := book(tutors[3], lapsed, then, status=Status.ATTENDED, **attendance(then)):
            Recording.objects.create(booking=lesson)
    for learner in learners[:2]:
        LifecycleEmail.objects.queue(learner, LifecycleEmail.Kind.WELCOME)


def timetable(tutors: list[Tutor], learners: list[Learner], now: datetime) -> None:
    for n, (starts_at, tutor, learner) in enumerate(zip(quarter_hours(now), cycle(tutors), cycle(learners))):
        book(tutor, learner, starts_at, **(attendance(starts_at, guest_came=n % 3 > 0) if starts_at <= now else {}))
        # A request for the next day, which nobody will answer: one expires every quarter of an hour.
        book(
            tutor,
            learner,
            starts_at + timedelta(days=1, hours=12),
            status=Status.REQUESTED,
            answer_by=starts_at + timedelta(hours=1),
        )
    for tutor in tutors:
        Opening.objects.get_or_create(tutor=tutor, starts_at=now + timedelta(days=3))


def notice(tutor: Tutor, learners: list[Learner]) -> None:
    for learner in learners[:7]:
        learner.device = f"demo-phone-{learner.pk}"
        learner.save()
    tutor.followers.add(*learners[1:])
    available = Notice.objects.create(tutor=tutor)
    tasks.announce.enqueue(str(available.pk))
    PushMessage.objects.create(
        notice=available, learner=learners[0], state=PushMessage.State.FAILED, error="A demo failure, to be retried."
    )
