"""Who is sent a link, and who may be called absent. The mail goes to a real SMTP server."""

import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission, User

from teei.common.meetings import ROLES, Meeting, Status
from teei.mentorship import tasks as mentorship
from teei.tutoring import tasks as tutoring
from teei.tutoring.models import Booking, Learner, RecurringBooking, Tutor
from tests.teei.programmes import DAY, booking, fresh, let_pass, minutes, person, queued_mail
from tests.teei.staff import Staff, address, at_once

both = pytest.mark.parametrize("confirm", [Staff.lesson, Staff.session])


def links(messages):
    return [link for message in messages for link in re.findall(r"http\S+/join/\S+", message.get_content())]


@pytest.fixture
def settle(inbox):
    """Runs both programmes' jobs, and returns the roles that have been told that they were missed."""

    def settle(meeting):
        tutoring.settle_attendance(), mentorship.settle_attendance()
        return [role for role in ROLES for mail in inbox(meeting.person(role)) if "We missed you" in mail["Subject"]]

    return settle


@both
def test_both_people_can_join_a_meeting_that_was_confirmed_three_minutes_ahead(staff, inbox, client, confirm):
    meeting = confirm(staff, 3)
    for role in ROLES:
        [link] = links(inbox(meeting.person(role)))
        assert client.post(link).url == fresh(meeting).room_url
        assert getattr(fresh(meeting), f"{role}_joined_at")


@both
@pytest.mark.parametrize(("ahead", "status", "missed"), [(3, "no-link", []), (30, "no-show", ["host", "guest"])])
def test_only_a_link_that_left_in_time_makes_a_no_show(staff, work, settle, confirm, ahead, status, missed):
    meeting = confirm(staff, ahead)
    work()
    settle(meeting)
    let_pass(120, meeting)
    assert (settle(meeting), fresh(meeting).status) == (missed, status)


def test_an_address_that_the_mail_server_refused_is_not_blamed_and_staff_can_see_it(staff, smtp, work, settle):
    lesson = staff.lesson(30)
    assert staff.read(lesson).count("Waiting for the mail server") == 2
    smtp.refusals[lesson.tutor.email] = "550 No such user"
    work()
    assert staff.read(lesson).count("Could not be sent") == 1
    settle(lesson)
    smtp.refusals.clear()
    let_pass(120, lesson)
    assert (settle(lesson), fresh(lesson).status) == (["guest"], Status.NO_SHOW)
    assert "had no link in time" in staff.read(lesson)


def held_up_in_the_outbox(staff, work, settle):
    lesson = staff.lesson(30)
    tutoring.create_rooms(), tutoring.settle_attendance()
    let_pass(120, lesson)
    work()
    return settle(lesson), fresh(lesson).status


def test_a_link_that_was_queued_in_time_and_left_too_late_blames_nobody(staff, work, settle):
    assert held_up_in_the_outbox(staff, work, settle) == ([], "no-link")


def test_without_asking_who_was_told_both_are_blamed(staff, work, settle, monkeypatch):
    monkeypatch.setattr(Meeting, "told_in_time", lambda self, role: True)
    assert held_up_in_the_outbox(staff, work, settle) == (["host", "guest"], "no-show")


def test_a_room_that_was_made_after_the_start_blames_nobody(staff, work, settle):
    lesson = staff.lesson(120)
    work()
    settle(lesson)
    let_pass(150, lesson)
    tutoring.create_rooms()
    let_pass(60, lesson)
    assert (settle(lesson), fresh(lesson).status, bool(fresh(lesson).room_url)) == ([], "no-room", True)


def test_a_confirmation_with_no_address_for_its_link_does_not_count(staff, settings, inbox, settle):
    settings.SITE_URL = ""
    lesson = staff.lesson(30)
    assert (len(inbox(lesson.learner)), links(inbox(lesson.learner))) == (1, [])
    assert "SITE_URL is not set" in staff.act("send_links", lesson)
    settle(lesson)
    let_pass(120, lesson)
    assert settle(lesson) == []


def test_a_reminder_counts_for_a_meeting_whose_confirmation_had_no_link(work, settle):
    lesson = booking(50)
    tutoring.send_reminders(), tutoring.create_rooms()
    work()
    settle(lesson)
    let_pass(120, lesson)
    assert settle(lesson) == ["host", "guest"]


def test_a_tutor_is_asked_when_the_request_is_made(staff, inbox):
    request = staff.request(120)
    [asked] = inbox(request.tutor)
    assert f"{request.learner} asks" in asked["Subject"]
    assert f"by {request.answer_by:%A} {request.answer_by.day}" in asked.get_content()
    assert links([asked]) == []


def test_each_weekly_lesson_brings_its_links(inbox):
    series = RecurringBooking.objects.create(tutor=person(Tutor), learner=person(Learner), first_lesson=minutes(DAY))
    tutoring.extend_recurring_bookings()
    assert sorted(links(inbox(series.tutor))) == sorted(lesson.join_link("host") for lesson in Booking.objects.all())


@both
def test_staff_see_the_links_and_can_send_them_again_to_a_corrected_address(staff, inbox, confirm):
    meeting = confirm(staff, DAY)
    assert all(meeting.join_link(role) in staff.read(meeting) for role in ROLES)
    staff.edit(meeting.person("guest"), email="corrected@example.test")
    staff.act("send_links", meeting)
    assert "less than a minute ago" in staff.act("send_links", meeting)
    assert links(inbox(fresh(meeting).person("guest"))) == [meeting.join_link("guest")]
    let_pass(2, meeting)
    staff.act("send_links", meeting)
    assert len(links(inbox(meeting.person("host")))) == 3


def mail_from_two_presses_at_once():
    lesson = booking(DAY)
    at_once(lesson.send_links, fresh(lesson).send_links)
    return queued_mail()


def test_two_people_who_send_the_links_at_once_send_them_once(worker):
    assert mail_from_two_presses_at_once() == 2


def test_without_the_minute_between_they_go_twice(worker, monkeypatch):
    monkeypatch.setattr("teei.common.meetings.RESEND_AFTER", timedelta(0))
    assert mail_from_two_presses_at_once() == 4


def test_someone_who_may_only_look_gets_no_link_and_no_button(transactional_db, client):
    viewer, lesson = User.objects.create(username="viewer", is_staff=True), booking(DAY)
    viewer.user_permissions.add(Permission.objects.get(codename="view_booking"))
    client.force_login(viewer)
    pages = Staff(client).read(lesson) + Staff(client).read(Booking)
    assert (lesson.tutor.name in pages, "/join/" in pages, "formaction" in pages) == (True, False, False)
    assert client.post(address(lesson, "step/cancel")).status_code == 403
    assert fresh(lesson).status == Status.CONFIRMED


def test_a_link_that_is_sent_again_is_not_called_sent_until_it_has_left(staff, work, settle):
    lesson = staff.lesson(DAY)
    work()
    settle(lesson)
    assert staff.read(lesson).count(">Sent<") == 2
    staff.act("send_links", lesson)
    assert staff.read(lesson).count("Waiting for the mail server") == 2
    work()
    assert staff.read(lesson).count(">Sent<") == 2


@both
@pytest.mark.parametrize("seen_to_leave", [True, False])
def test_a_link_that_went_to_a_wrong_address_stops_counting_when_that_is_corrected(
    staff, work, settle, confirm, seen_to_leave
):
    meeting = confirm(staff, 30)
    work()  # A relay takes mail for any address.
    if seen_to_leave:
        settle(meeting)
    assert "Send links again" not in staff.edit(meeting.person("host"), name="Renamed")
    assert "Send links again" in staff.edit(meeting.person("guest"), email="corrected@example.test")
    meeting.note_links_sent()  # A run that read the row before the correction.
    settle(meeting)
    let_pass(120, meeting)
    assert settle(fresh(meeting)) == ["host"]
