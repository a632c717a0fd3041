from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from teei.common.meetings import Status
from teei.tutoring.models import Learner
from tests.teei.programmes import ROOM, booking, fresh, person

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("starts_in", "fields", "says"),
    [
        (30, {"room_url": ROOM}, "not open yet"),
        (5, {}, "still being set up"),
        (-5, {}, "will not be marked absent"),
        (-50, {"room_url": ROOM}, "is over"),
        (5, {"room_url": ROOM, "status": Status.CANCELLED}, "called off"),
    ],
)
def test_a_closed_room_says_why_and_counts_nobody(client, starts_in, fields, says):
    lesson = booking(starts_in, **fields)
    assert says in client.post(lesson.join_link("host")).text
    assert fresh(lesson).host_joined_at is None


def test_an_early_visitor_is_told_when_to_come_back_on_their_own_clock(client):
    lesson = booking(90, learner=person(Learner, time_zone="Europe/Kyiv"))
    opens_at = (lesson.starts_at - timedelta(minutes=15)).astimezone(ZoneInfo("Europe/Kyiv"))
    assert f"{opens_at:%H:%M %Z}" in client.get(lesson.join_link("guest")).text


def test_a_link_that_is_cut_off_or_altered_opens_nothing_and_says_what_to_do(client):
    link = booking(5, room_url=ROOM).join_link("guest")
    for broken in (link[:-9], link.partition("tutoring")[0], link.replace(":guest:", ":host:")):
        page = client.post(broken)
        assert (page.status_code, "Copy the whole link" in page.text) == (404, True)


def test_the_link_of_a_deleted_meeting_says_so(client):
    lesson = booking(5, status=Status.CANCELLED)
    link = lesson.join_link("guest")
    lesson.delete()
    page = client.get(link)
    assert (page.status_code, "no longer in our calendar" in page.text) == (404, True)


def test_a_link_works_without_its_last_slash_or_with_the_sentences_punctuation(client):
    link = booking(5, room_url=ROOM).join_link("guest")
    assert [client.post(typed).get("Location") for typed in (link[:-1], f"{link}.", f"{link}>%20")] == [ROOM] * 3
