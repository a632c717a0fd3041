import pytest
from django.db import connection

from teei.common.meetings import Meeting, Status
from teei.mentorship import tasks as mentorship
from teei.tutoring import tasks as tutoring
from tests.teei.programmes import booking, fresh, session

pytestmark = pytest.mark.django_db(transaction=True)

both = pytest.mark.parametrize(("book", "programme"), [(session, mentorship), (booking, tutoring)])


def make_room(meeting, programme):
    mentorship.create_room(meeting.pk) if programme is mentorship else tutoring.create_rooms()


def while_it_is_made(video, meanwhile, status=None):
    """The service does `meanwhile` before it makes a room, and may then answer with an error all the same."""
    answer = video.answer

    def slowly(method, path, body):
        if method != "PUT":
            return answer(method, path, body)
        try:
            meanwhile()
        finally:
            connection.close()
        made = answer(method, path, body)
        return (status, {}) if status else made

    video.answer = slowly


@both
@pytest.mark.parametrize("clean_up_meanwhile", [False, True])
def test_a_meeting_that_is_cancelled_while_its_room_is_made_loses_the_room(
    stand_ins, book, programme, clean_up_meanwhile
):
    meeting = book(30)
    while_it_is_made(stand_ins.video, lambda: meeting.cancel() and clean_up_meanwhile and programme.clean_up_rooms())
    make_room(meeting, programme)
    programme.clean_up_rooms()
    assert (stand_ins.video.rooms, stand_ins.video.deleted) == (set(), {f"rooms/{meeting.room_name}"})


def test_storing_the_room_only_while_it_is_confirmed_would_leak_it(stand_ins, monkeypatch):
    def open_room(self, video):
        self.change(Status.CONFIRMED, room_url=video.create_room(self.room_name, self.ends_at))

    monkeypatch.setattr(Meeting, "open_room", open_room)
    meeting = session(30)
    while_it_is_made(stand_ins.video, lambda: meeting.cancel() and mentorship.clean_up_rooms())
    mentorship.create_room(meeting.pk)
    mentorship.clean_up_rooms()
    assert stand_ins.video.rooms == {str(meeting.room_name)}


def test_a_room_whose_address_never_reached_us_is_removed_too(stand_ins):
    meeting = session(30)
    while_it_is_made(stand_ins.video, meeting.cancel, status=504)
    with pytest.raises(ConnectionError):
        mentorship.create_room(meeting.pk)
    assert (len(stand_ins.video.rooms), fresh(meeting).room_url) == (1, "")
    mentorship.clean_up_rooms()
    assert stand_ins.video.rooms == set()


def test_so_is_the_room_of_a_meeting_that_was_deleted_meanwhile(stand_ins):
    meeting = session(30)
    while_it_is_made(stand_ins.video, fresh(meeting).delete)
    mentorship.create_room(meeting.pk)
    assert stand_ins.video.deleted == {f"rooms/{meeting.room_name}"}


def test_a_lesson_that_goes_ahead_keeps_its_room(stand_ins):
    kept, cancelled = booking(30), booking(30)
    tutoring.create_rooms()
    cancelled.cancel()
    tutoring.clean_up_rooms()
    assert stand_ins.video.rooms == {str(kept.room_name)}


def test_a_session_that_is_over_gets_no_room(stand_ins):
    mentorship.create_room(session(-50).pk)
    assert stand_ins.video.rooms == set()
