"""Every job with an effect, run twice, run twice at once, and crashed at each commit."""

from uuid import uuid4

import pytest
from django.db import connection
from django.utils import timezone

from teei.common.meetings import Status
from teei.jobs import job
from teei.jobs.testing import assert_once
from teei.jobs.testing.snapshot import Snapshot
from teei.mentorship import tasks as mentorship
from teei.mentorship.models import Session
from teei.operations import tasks as operations
from teei.operations.models import StaleJob
from teei.schedule import PINNED
from teei.services.push import Push
from teei.services.video import Video
from teei.tutoring import tasks as tutoring
from teei.tutoring.models import (
    Learner,
    LifecycleEmail,
    Notice,
    Opening,
    PushMessage,
    Recording,
    RecurringBooking,
    Tutor,
)
from tests.support.engine import SimulatedBeat
from tests.teei.programmes import DAY, ROOM, TOLD, booking, minutes, person, queued_mail, session, unanswered

pytestmark = pytest.mark.django_db(transaction=True)

# For these, assert_once runs its own control: it takes the keys and conditions away, and the count must differ.


def test_expiry():
    unanswered()
    assert_once(
        tutoring.expire_requests, count=lambda: (Opening.objects.get().held_for, queued_mail()), expected=(None, 2)
    )


@pytest.mark.parametrize(("book", "programme"), [(booking, tutoring), (session, mentorship)], ids=["lesson", "session"])
class TestBothProgrammes:
    def test_no_shows(self, book, programme):
        no_shows = type(book(-70, room_url=ROOM, **TOLD)).objects.filter(status=Status.NO_SHOW)
        assert_once(programme.settle_attendance, count=lambda: (no_shows.count(), queued_mail()), expected=(1, 2))

    def test_reminders(self, book, programme):
        book(30)
        assert_once(programme.send_reminders, count=queued_mail, expected=2)


def test_recurring_bookings():
    series = RecurringBooking.objects.create(
        tutor=person(Tutor), learner=person(Learner), first_lesson=minutes(15 * DAY)
    )
    booking(15 * DAY, series.tutor)
    assert_once(
        tutoring.extend_recurring_bookings,
        count=lambda: (series.learner.bookings.count(), queued_mail()),
        expected=(1, 3),  # One week is skipped, and the other brings two links.
    )


def test_win_back():
    booking(-40 * DAY, status=Status.ATTENDED)
    assert_once(tutoring.win_back_learners, count=LifecycleEmail.objects.count, expected=1)


def test_lifecycle_emails():
    LifecycleEmail.objects.queue(person(Learner), "welcome")
    assert_once(tutoring.deliver_lifecycle_emails, count=queued_mail, expected=1)


def test_digests():
    person(Tutor)
    assert_once(tutoring.send_digests, count=queued_mail, expected=1)


def test_available_now(stand_ins):
    notice = Notice.objects.create(tutor=person(Tutor))
    notice.tutor.followers.set([person(Learner, device="phone"), person(Learner)])
    assert_once(
        tutoring.announce,
        args=[str(notice.pk)],
        count=lambda: (len(stand_ins.push.messages), PushMessage.objects.count(), queued_mail()),
        expected=(1, 1, 1),
        reset=stand_ins.push.messages.clear,
    )


def test_mail_instead_of_a_push(stand_ins):
    stand_ins.push.answer = lambda *request: (410, {})
    notice = Notice.objects.create(tutor=person(Tutor))
    PushMessage.objects.create(notice=notice, learner=person(Learner, device="phone"), state="failed")
    assert_once(tutoring.retry_pushes, count=queued_mail, expected=1)


@pytest.fixture
def stale(settings):
    name, settings.ESCALATION_EMAILS = "tutoring-expire-requests", ["lead@example.test"]
    SimulatedBeat({name: PINNED[name]}).tick(minutes(-60)).tick(minutes(-30)).tick()
    return StaleJob.objects.filter(name=name)


def test_escalation(stale):
    operations.check_stale_jobs()
    stale.update(noticed_at=minutes(-5))
    assert_once(operations.monitor_programmes, count=queued_mail, expected=1)


# The guards of the rest are out of assert_once's reach, so each test takes its own away and expects a failure.


def holds_until_unguarded(a_job, unguard, **options):
    """`unguard` may return a faulty copy of the job."""
    start = Snapshot()
    assert_once(a_job, control=False, **options)
    start.restore()
    faulty = unguard() or a_job
    with pytest.raises(AssertionError, match=faulty.name):
        assert_once(faulty, control=False, **options)


def forget_names(monkeypatch, client, method):
    named = getattr(client, method)
    return lambda: monkeypatch.setattr(client, method, lambda self, name, *a, **kw: named(self, uuid4(), *a, **kw))


@pytest.mark.parametrize(
    ("book", "create"),
    [(booking, tutoring.create_rooms), (booking, tutoring.create_room), (session, mentorship.create_room)],
    ids=["lesson", "lesson at short notice", "session"],
)
def test_rooms(stand_ins, monkeypatch, book, create):
    meeting, rooms = book(30), stand_ins.video.rooms
    holds_until_unguarded(
        create,
        forget_names(monkeypatch, Video, "create_room"),
        args=[] if create is tutoring.create_rooms else [meeting.pk],
        count=lambda: (len(rooms), type(meeting).objects.exclude(room_url="").count()),
        expected=(1, 1),
        reset=rooms.clear,
    )


def test_push_retries(stand_ins, monkeypatch):
    notice, shown = Notice.objects.create(tutor=person(Tutor)), stand_ins.push.messages
    PushMessage.objects.create(notice=notice, learner=person(Learner, device="phone"), state="failed")
    holds_until_unguarded(
        tutoring.retry_pushes,
        forget_names(monkeypatch, Push, "send"),
        count=lambda: (len(shown), PushMessage.objects.get().state),
        expected=(1, "sent"),
        reset=shown.clear,
    )


@job
def mark_recordings_first(run):
    for recording in Recording.objects.past_retention(timezone.now()):
        with run.atomic():
            Recording.objects.update(deleted_at=timezone.now())
        Video().delete_recording(recording.booking.room_name)


@job
def mark_rooms_first(run):
    for over in Session.objects.with_idle_room(timezone.now()):
        with run.atomic():
            Session.objects.update(room_deleted_at=timezone.now())
        Video().delete_room(over.room_name)


def test_recording_deletion(stand_ins):
    Recording.objects.create(booking=booking(-40 * DAY))
    holds_until_unguarded(
        tutoring.delete_recordings,
        lambda: mark_recordings_first,
        count=lambda: (len(stand_ins.video.deleted), Recording.objects.filter(deleted_at=None).count()),
        expected=(1, 0),
        reset=stand_ins.video.deleted.clear,
    )


def test_room_clean_up(stand_ins):
    name = str(session(-70, room_url=ROOM).room_name)
    holds_until_unguarded(
        mentorship.clean_up_rooms,
        lambda: mark_rooms_first,
        count=lambda: (len(stand_ins.video.rooms), Session.objects.filter(room_deleted_at=None).count()),
        expected=(0, 0),
        reset=lambda: stand_ins.video.rooms.add(name),
    )


def test_the_log_of_stale_jobs(stale, request):
    [one_at_a_time] = StaleJob._meta.constraints

    def restore():
        StaleJob.objects.all().delete()
        with connection.schema_editor() as schema:
            schema.add_constraint(StaleJob, one_at_a_time)

    def drop_the_constraint():
        with connection.schema_editor() as schema:
            schema.remove_constraint(StaleJob, one_at_a_time)
        request.addfinalizer(restore)

    holds_until_unguarded(operations.check_stale_jobs, drop_the_constraint, count=stale.count, expected=1)
