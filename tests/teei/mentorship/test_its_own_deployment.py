import pytest

from teei.common.meetings import Status
from teei.mentorship.models import Session
from teei.mentorship.tasks import clean_up_rooms
from teei.schedule import PINNED
from tests.support.engine import SimulatedBeat, ledger
from tests.teei.programmes import ROOM, TOLD, booking, fresh, minutes, queued_mail, session

pytestmark = pytest.mark.django_db(transaction=True)


def tick(*names):
    SimulatedBeat({name: PINNED[name] for name in names}).tick(minutes(-16)).tick()


def drain_as(deployment, armed, settings, worker):
    settings.JOBS_DEPLOYMENT, settings.JOBS_ARMED = deployment, armed
    worker.drain("mentorship" if deployment == "mentorship" else "celery")


@pytest.fixture(autouse=True)
def language_owns_the_schedule(settings):
    settings.JOBS_DEPLOYMENT = settings.JOBS_OWNER = "language"


def test_its_jobs_wait_for_its_own_worker(worker, settings):
    missed = session(-90, room_url=ROOM, **TOLD)
    tick("mentorship-settle-attendance")
    assert worker.drain() == []
    drain_as("mentorship", ["*"], settings, worker)
    assert fresh(missed).status == Status.NO_SHOW


def test_a_language_worker_that_gets_the_message_does_not_run_it(worker):
    missed = session(-90, room_url=ROOM, **TOLD)
    tick("mentorship-settle-attendance")
    worker.send()
    worker.deliver(worker.fetch("mentorship"))
    assert fresh(missed).status == Status.CONFIRMED
    assert [outcome for _, outcome, _ in ledger()] != ["succeeded"]


@pytest.mark.parametrize(("language", "mentorship"), [("reminders", "no-shows"), ("no-shows", "reminders")])
def test_each_deployment_is_armed_apart(worker, settings, language, mentorship):
    settings.JOBS_ARMED = [language]
    missed = {"language": booking(-90, room_url=ROOM, **TOLD), "mentorship": session(-90, room_url=ROOM, **TOLD)}
    booking(30), session(30)
    tick(*(name for name in PINNED if name.endswith(("settle-attendance", "send-reminders"))))
    drain_as("language", [language], settings, worker)
    drain_as("mentorship", [mentorship], settings, worker)
    settled = [name for name, meeting in missed.items() if fresh(meeting).status == Status.NO_SHOW]
    assert settled == ["language" if language == "no-shows" else "mentorship"]
    assert queued_mail() == 4  # Two reminders from one deployment, and two notes of absence from the other.


def test_the_rooms_of_finished_and_cancelled_sessions_are_deleted(stand_ins):
    over, cancelled = session(-90, room_url=ROOM, **TOLD), session(60, room_url=ROOM, status=Status.CANCELLED)
    session(-50, room_url=ROOM), session(60, room_url=ROOM)
    stand_ins.video.rooms.update(str(each.room_name) for each in Session.objects.all())
    clean_up_rooms()
    assert set(Session.objects.exclude(room_deleted_at=None)) == {over, cancelled}
    assert stand_ins.video.deleted == {f"rooms/{over.room_name}", f"rooms/{cancelled.room_name}"}
