import pytest

from teei.common.meetings import Status
from teei.jobs import GiveUp
from teei.mentorship.tasks import clean_up_rooms
from teei.services.video import Video
from teei.tutoring.models import Booking, Recording
from teei.tutoring.tasks import create_rooms, delete_recordings, retry_pushes
from tests.jobs.outbox.servers import Handler, answer, web_server
from tests.teei.programmes import DAY, ROOM, booking, fresh, last_run, session, unanswered

pytestmark = pytest.mark.django_db(transaction=True)


def recording(days_ago, **fields):
    return Recording.objects.create(booking=booking(-days_ago * DAY, status=Status.ATTENDED), **fields)


def test_only_a_confirmed_lesson_that_is_near_gets_a_room(stand_ins):
    soon, begun = booking(50), booking(-10)
    booking(70), booking(-60), unanswered(), booking(30, status=Status.CANCELLED)
    create_rooms()
    assert set(Booking.objects.exclude(room_url="")) == {soon, begun}
    assert stand_ins.video.rooms == {str(soon.room_name), str(begun.room_name)}


@pytest.mark.parametrize("reply", [answer(503), answer(200, {}), answer(200, {"url": "javascript:void(0)"})])
def test_a_bad_reply_leaves_that_lesson_for_the_next_run(settings, monkeypatch, reply):
    monkeypatch.setattr(Handler, "do_PUT", Handler.do_POST, raising=False)
    first, second = booking(30), booking(30)
    with web_server() as web:
        settings.VIDEO_URL, settings.VIDEO_TOKEN = web.url, "a-token"
        web.replies = [reply, answer(200, {"url": ROOM})]
        create_rooms()
    assert (fresh(first).room_url, fresh(second).room_url, last_run(create_rooms).outcome) == ("", ROOM, "degraded")
    assert web.received[0].headers["Authorization"] == "Bearer a-token"


def test_only_recordings_past_retention_and_not_on_hold_are_deleted(stand_ins):
    old = recording(31)
    recording(29), recording(31, on_hold=True)
    delete_recordings()
    assert list(Recording.objects.exclude(deleted_at=None)) == [old]
    assert stand_ins.video.deleted == {f"recordings/{old.booking.room_name}"}


def test_a_hold_placed_after_the_row_was_read_keeps_the_recording(stand_ins):
    as_read = recording(31)
    Recording.objects.update(on_hold=True)
    as_read.erase(Video())
    assert stand_ins.video.deleted == set()


def test_a_mistyped_url_does_not_count_as_a_deletion(stand_ins, settings):
    settings.VIDEO_URL = f"{stand_ins.url}/vidoe"
    old, over = recording(31), session(-120, room_url=ROOM)
    for job in (delete_recordings, clean_up_rooms):
        job()
        assert last_run(job).outcome == "degraded"
    assert (fresh(old).deleted_at, fresh(over).room_deleted_at) == (None, None)


@pytest.mark.parametrize(
    ("job", "setting"),
    [
        (create_rooms, "VIDEO_URL"),
        (delete_recordings, "VIDEO_URL"),
        (clean_up_rooms, "VIDEO_URL"),
        (retry_pushes, "PUSH_URL"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_without_its_url_a_job_says_so_and_claims_no_success(settings, job, setting):
    setattr(settings, setting, "")
    with pytest.raises(GiveUp, match=f"{setting} is not set"):
        job()
    assert last_run(job).outcome == "failed"
