"""A run works on what was due at its slot, however late it starts, and does nothing for which it is too late."""

import pytest

from teei.common.meetings import Status
from teei.jobs.testing import run_job
from teei.tutoring import tasks
from teei.tutoring.models import Booking, Learner, RecurringBooking, Tutor
from tests.teei.programmes import DAY, ROOM, booking, fresh, minutes, person, queued_mail, unanswered

pytestmark = pytest.mark.django_db


def test_what_fell_due_after_the_slot_is_left_for_the_next():
    rows = [unanswered(-40), unanswered(-20), booking(-100, room_url=ROOM), booking(-70, room_url=ROOM)]
    run_job(tasks.expire_requests, slot=minutes(-30)), run_job(tasks.settle_attendance, slot=minutes(-30))
    assert [fresh(row).status for row in rows] == [Status.DECLINED, Status.REQUESTED, Status.NO_LINK, Status.CONFIRMED]


def test_a_late_run_sends_no_reminder_and_makes_no_room_for_what_is_over(stand_ins):
    booking(-60)
    run_job(tasks.send_reminders, slot=minutes(-90)), run_job(tasks.create_rooms, slot=minutes(-90))
    assert (queued_mail(), stand_ins.video.rooms) == (0, set())


def test_a_late_run_books_no_lesson_that_has_begun():
    series = RecurringBooking.objects.create(tutor=person(Tutor), learner=person(Learner), first_lesson=minutes(-10))
    run_job(tasks.extend_recurring_bookings, slot=minutes(-DAY))
    assert Booking.objects.earliest("starts_at").starts_at == series.lesson(1)
