import pytest

from teei.mentorship import tasks as mentorship
from teei.tutoring import tasks as tutoring
from tests.teei.programmes import ROOM, TOLD, booking, fresh, minutes, recipients, session

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize(
    ("book", "settle"), [(booking, tutoring.settle_attendance), (session, mentorship.settle_attendance)]
)
def test_a_meeting_is_settled_by_who_came_and_only_the_absent_are_told(book, settle, delivered):
    came = minutes(-70)
    meetings = [
        book(-70, room_url=ROOM, host_joined_at=came, guest_joined_at=came),
        book(-70, room_url=ROOM, host_joined_at=came, **TOLD),
        book(-70),
        book(-50, room_url=ROOM),
    ]
    settle()
    assert [fresh(meeting).status for meeting in meetings] == ["attended", "no-show", "no-room", "confirmed"]
    assert recipients(delivered()) == [meetings[1].person("guest").email]


@pytest.mark.parametrize("book", [booking, session])
def test_pressing_the_button_is_attending_and_opening_the_link_is_not(book, client):
    meeting = book(5, room_url=ROOM)
    assert "Join now" in client.get(meeting.join_link("guest")).text
    assert fresh(meeting).guest_joined_at is None
    assert client.post(meeting.join_link("guest")).url == ROOM
    assert (bool(fresh(meeting).guest_joined_at), fresh(meeting).host_joined_at) == (True, None)
