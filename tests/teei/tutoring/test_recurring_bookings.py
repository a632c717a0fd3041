from datetime import UTC

import pytest

from teei.common.meetings import Status
from teei.tutoring.models import Booking, Learner, Opening, RecurringBooking, Tutor
from teei.tutoring.tasks import extend_recurring_bookings
from tests.support.engine import at
from tests.teei.programmes import DAY, booking, fresh, minutes, person, recipients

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
    weekly(at("2099-03-23 17:00+01:00"), "Europe/Oslo").extend(at("2099-03-10 12:00"))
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
    booking(8 * DAY, series.tutor)
    extend_recurring_bookings()
    assert series.learner.bookings.filter(status=Status.CONFIRMED).count() == 3
    assert recipients(mail for mail in delivered() if "No weekly lesson" in mail.subject) == [series.learner.email]


def test_a_week_that_the_learner_has_already_is_no_news(delivered):
    series = weekly(minutes(DAY))
    Opening.objects.create(tutor=series.tutor, starts_at=series.lesson(0)).book(series.learner)
    extend_recurring_bookings()
    assert (Booking.objects.count(), {mail.subject.split()[-1] for mail in delivered()}) == (4, {"confirmed"})


def test_a_first_lesson_that_starts_in_nine_minutes_is_booked_by_the_form(staff):
    staff.add(RecurringBooking, tutor=person(Tutor), learner=person(Learner), first_lesson=minutes(9))
    series = RecurringBooking.objects.get()
    assert [lesson.starts_at for lesson in Booking.objects.reverse()] == [series.lesson(week) for week in range(4)]
    extend_recurring_bookings()
    assert Booking.objects.count() == 4


def test_a_series_that_is_resumed_is_booked_at_once(staff):
    staff.edit(weekly(minutes(9), active=False), active=True)
    assert Booking.objects.count() == 4


def test_a_week_in_which_the_learner_has_another_lesson_is_skipped_and_the_tutor_is_not_blamed(delivered):
    series = weekly(minutes(22 * DAY))
    booking(22 * DAY + 10, learner=series.learner)
    extend_recurring_bookings()
    assert (Booking.objects.count(), "You have another lesson" in delivered()[0].body) == (1, True)
