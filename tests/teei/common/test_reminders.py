import pytest

from teei.common.meetings import Status
from teei.jobs import GiveUp
from teei.mentorship import tasks as mentorship
from teei.tutoring import tasks as tutoring
from teei.tutoring.models import Booking, Learner, Tutor
from tests.support.engine import at
from tests.teei.programmes import DAY, booking, fresh, minutes, person, queued_mail, recipients, session

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize(("book", "remind"), [(booking, tutoring.send_reminders), (session, mentorship.send_reminders)])
def test_each_person_gets_each_kind_once(book, remind, delivered):
    meeting, counts = book(2 * DAY), []
    for left in (DAY + 5, DAY - 5, 65, 55, 5):
        type(meeting).objects.update(starts_at=minutes(left))
        remind()
        counts.append(queued_mail())
    assert counts == [0, 2, 2, 4, 4]
    assert recipients(delivered()) == sorted([meeting.person("host").email, meeting.person("guest").email] * 2)


def test_a_late_booking_gets_only_the_last_reminder_and_other_bookings_none():
    booking(30), booking(-1), booking(30, status=Status.CANCELLED), booking(30, status=Status.REQUESTED)
    tutoring.send_reminders()
    assert queued_mail() == 2


def test_a_substitute_tutor_is_reminded_and_the_learner_is_not_reminded_again():
    booking(30)
    tutoring.send_reminders()
    Booking.objects.update(tutor=person(Tutor))
    tutoring.send_reminders()
    assert queued_mail() == 3


def test_the_content_is_frozen_when_it_is_queued(delivered):
    booking(30, tutor=person(Tutor, name="Before"))
    tutoring.send_reminders()
    Tutor.objects.update(name="After")
    assert ["Before" in message.body and "After" not in message.body for message in delivered()] == [True, True]


def test_names_stay_text_and_times_are_the_readers_own(delivered):
    tutor = person(Tutor, name="O'Neill <&>\r\nBcc: x@example.test")
    lesson = fresh(booking(30, tutor, person(Learner, time_zone="Europe/Kyiv")))
    lesson.starts_at = at("2026-07-01 12:00")
    lesson.notify("guest", "reminder")
    [message] = delivered()
    assert message.subject.endswith("with O'Neill <&> Bcc: x@example.test on Wednesday 1 July, 15:00 EEST")
    assert message.recipients() == [lesson.learner.email]


def test_a_reminder_waits_until_its_link_can_work(settings, delivered):
    lesson, settings.SITE_URL = booking(30), ""
    with pytest.raises(GiveUp, match="SITE_URL is not set"):
        tutoring.send_reminders()
    settings.SITE_URL = "https://example.test"
    tutoring.send_reminders()
    bodies = {message.to[0]: message.body for message in delivered()}
    assert f"https://example.test/join/tutoring.Booking:{lesson.pk}:guest:" in bodies[lesson.learner.email]
