"""The next step is on the page."""

import re

import pytest

from teei.common.meetings import Status
from teei.evenhall.models import Referral
from teei.tutoring.models import Booking, Learner, Opening, Tutor
from tests.teei.programmes import DAY, booking, fresh, minutes, person, queued_mail, session, unanswered
from tests.teei.staff import address, at_once


def steps(page):
    return re.findall(r'/step/(\w+)/"', page)


def test_each_page_offers_the_steps_that_apply(staff):
    meetings = [unanswered(), booking(DAY), session(DAY), booking(-DAY, status=Status.ATTENDED)]
    pages = [staff.read(meeting) for meeting in meetings]
    assert [steps(page) for page in pages] == [["accept", "decline"], *[["send_links", "cancel"]] * 2, []]
    assert sorted(steps(staff.read(Booking))) == ["accept", "cancel", "decline"]
    assert not [page for page in pages if re.search(r"\b(host|guest)\b", re.sub(r"/join/\S+", "", page), re.I)]


@pytest.mark.parametrize(
    ("make", "step", "status"),
    [
        (unanswered, "accept", Status.CONFIRMED),
        (unanswered, "decline", Status.DECLINED),
        (lambda: booking(DAY), "cancel", Status.CANCELLED),
        (lambda: session(DAY), "cancel", Status.CANCELLED),
    ],
)
def test_a_button_works_once_and_following_its_address_does_nothing(staff, make, step, status):
    meeting = make()
    url = address(meeting, f"step/{step}")
    staff.client.get(url)
    assert fresh(meeting).status == meeting.status
    press = staff.open(url)
    assert ", because it is" in at_once(press, press)
    assert (fresh(meeting).status, queued_mail()) == (status, 2)
    assert Opening.objects.exclude(held_for=None).exists() == (status == Status.CONFIRMED)


def test_a_button_for_a_row_that_is_gone_says_so(staff):
    lesson = booking(DAY, status=Status.CANCELLED)
    url = address(lesson, "step/accept")
    lesson.delete()
    assert "Perhaps it was deleted" in staff.client.post(url, follow=True).text


@pytest.mark.parametrize(("agreed", "status", "mails"), [(False, Status.REQUESTED, 1), (True, Status.CONFIRMED, 2)])
def test_the_list_of_bookings_leads_to_making_one(staff, agreed, status, mails):
    assert address(Booking, "add") in staff.read(Booking)
    page = staff.add(Booking, tutor=person(Tutor), learner=person(Learner), starts_at=minutes(DAY), agreed=agreed)
    assert (Opening.objects.get().held_for.status, queued_mail()) == (status, mails)
    assert steps(page) == (["send_links", "cancel"] if agreed else ["accept", "decline"])
    assert "Their own link" in page if agreed else "Goes when the request is accepted" in page


def test_the_free_openings_are_those_that_can_be_requested(staff):
    tutor = booking(DAY).tutor
    *_, free = [Opening.objects.create(tutor=tutor, starts_at=minutes(n)) for n in (-60, DAY - 30, DAY + 30, DAY + 50)]
    assert list(staff.client.get(address(Opening), {"show": "free"}).context["cl"].result_list) == [free]


def test_a_request_that_was_stored_beside_another_lesson_cannot_be_accepted(staff):
    request = booking(DAY + 10, booking(DAY).tutor, status=Status.REQUESTED, predates_rules=True)
    assert "booked twice" in staff.act("accept", request)
    assert fresh(request).status == Status.REQUESTED


def test_a_referral_shows_its_reference(staff):
    referral = Referral.objects.create(learner="Olena", course="Care work")
    assert all(str(referral.reference) in staff.read(page) for page in (referral, Referral))


def test_the_page_blames_nobody_for_a_lesson_that_was_called_off_or_had_no_room(staff):
    for status, says in [(Status.CANCELLED, "Not expected"), (Status.NO_ROOM, "no room to join")]:
        assert staff.read(booking(-DAY, status=status)).count(says) == 2
