import pytest

from teei.schedule import PINNED
from teei.tutoring.models import Tutor
from teei.tutoring.tasks import send_digests
from tests.support.engine import SimulatedBeat
from tests.teei.programmes import DAY, booking, person, recipients, unanswered

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_digest_has_the_tutors_own_day_and_open_requests(delivered):
    tutor = person(Tutor)
    today, later, others, asked = booking(60, tutor), booking(2 * DAY, tutor), booking(60), unanswered(60, tutor=tutor)
    send_digests()
    [digest] = [message for message in delivered() if message.to == [tutor.email]]
    assert digest.subject == "Your day: 1 lesson, 1 request"
    named = [row for row in (today, later, others, asked) if f": {row.learner.name}" in digest.body]
    assert named == [today, asked]


def test_each_day_has_its_own_digest(delivered):
    tutor = person(Tutor)
    beat = SimulatedBeat({"digests": PINNED["tutoring-send-digests"]}).tick("2026-03-02 00:00")
    for day in ("02", "03"):
        beat.tick(f"2026-03-{day} 07:00")
        delivered()
    assert recipients(delivered()) == [tutor.email] * 2
