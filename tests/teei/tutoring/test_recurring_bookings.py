from datetime import UTC

import pytest

from teei.common.meetings import Status
from teei.tutoring.models import Booking, Learner, Opening, RecurringBooking, Tutor
from teei.tutoring.tasks import extend_recurring_bookings
from tests.support.engine import at
from tests.teei.programmes import DAY, fresh, minutes, person, queued_mail, recipients

pytestmark = pytest.mark.django_db(transaction=True)


def weekly(first_lesson, zone="UTC", **fields):
    tutor = fresh(person(Tutor, time_zone=zone))
    return RecurringBooking.objects.create(tutor=tutor, learner=person(Learner), first_lesson=first_lesson, **fields)


def test_it_is_booked_four_weeks_ahead_and_never_in_the_past():
    series = weekly(minutes(-20 * DAY))
    weekly(minutes(DAY), active=False)
    extend_recurring_bookings()
    assert sorted(Booking.objects.values_list("starts_at", flat=True)) == [series.lesson(n) for n in (3, 4, 5, 6)]


def test_the_hour_holds_on_the_tutors_clock_when_it_changes():
    weekly(at("2026-03-23 17:00+01:00"), "Europe/Oslo").extend(at("2026-03-10 12:00"))
    assert [f"{lesson.starts_at.astimezone(UTC):%d %H}" for lesson in Booking.objects.reverse()] == [
        "23 16",
        "30 15",
        "06 15",
    ]


def test_a_cancelled_week_is_not_booked_again():
    weekly(minutes(DAY))
    extend_recurring_bookings()
    assert Booking.objects.first().cancel()
    extend_recurring_bookings()
    assert (Booking.objects.count(), Booking.objects.confirmed().count()) == (4, 3)


def test_a_week_that_is_taken_is_skipped_and_the_learner_is_told(delivered):
    series = weekly(minutes(DAY))
    Opening.objects.create(tutor=series.tutor, starts_at=series.lesson(1)).book(person(Learner))
    extend_recurring_bookings()
    assert series.learner.bookings.filter(status=Status.CONFIRMED).count() == 3
    assert recipients(delivered()) == [series.learner.email]


def test_a_week_that_the_learner_has_already_is_no_news():
    series = weekly(minutes(DAY))
    Opening.objects.create(tutor=series.tutor, starts_at=series.lesson(0)).book(series.learner)
    extend_recurring_bookings()
    assert (Booking.objects.count(), queued_mail()) == (4, 0)
