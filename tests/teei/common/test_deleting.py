import pytest

from teei.common.meetings import Status
from teei.mentorship.tasks import clean_up_rooms
from teei.tutoring.models import Booking, Learner, Opening, Recording, Tutor
from tests.teei.programmes import DAY, ROOM, booking, minutes, person, session, unanswered
from tests.teei.staff import Staff, at_once

either_way = pytest.mark.parametrize("delete", [Staff.delete, Staff.delete_from_the_list])


def exists(row):
    return type(row).objects.filter(pk=row.pk).exists()


@either_way
@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: booking(DAY), "Cancel it"),
        (lambda: session(DAY), "Cancel it"),
        (unanswered, "Decline it"),
        (lambda: booking(DAY).opening, "Cancel it"),
        (lambda: Recording.objects.create(booking=booking(-DAY)), "still has the file"),
    ],
    ids=["lesson", "session", "request", "opening", "recording"],
)
def test_what_people_rely_on_cannot_be_deleted_and_the_page_says_what_to_do(staff, delete, make, advice):
    row = make()
    page = delete(staff, row)
    assert (exists(row), advice in page) == (True, True)


@either_way
def test_after_cancel_the_booking_and_its_opening_can_go(staff, delete):
    lesson = booking(DAY)
    staff.act("cancel", lesson)
    delete(staff, Opening.objects.get()), delete(staff, lesson)
    assert (Opening.objects.count(), Booking.objects.count()) == (0, 0)


def test_a_session_stays_until_its_room_is_removed(staff, stand_ins):
    cancelled = session(DAY, room_url=ROOM, status=Status.CANCELLED)
    assert "room has not been removed" in staff.delete(cancelled)
    clean_up_rooms()
    staff.delete(cancelled)
    assert not exists(cancelled)


def survives_deletion_while_it_is_requested(staff, delete):
    opening = Opening.objects.create(tutor=person(Tutor), starts_at=minutes(DAY))
    at_once(lambda: opening.request(person(Learner)), lambda: delete(staff, opening))
    return exists(opening)


@either_way
def test_an_opening_that_is_being_requested_is_not_deleted(staff, delete):
    assert survives_deletion_while_it_is_requested(staff, delete)


def test_without_the_lock_it_is(staff, monkeypatch):
    monkeypatch.setattr("teei.common.admin.SiteAdmin.locked", lambda self, rows: rows)
    assert not survives_deletion_while_it_is_requested(staff, Staff.delete)
