from datetime import timedelta

import pytest
from django.db.models import F

from teei.operations.models import StaleJob
from teei.operations.tasks import check_stale_jobs, monitor_programmes
from teei.schedule import PINNED
from tests.support.engine import SimulatedBeat
from tests.teei.programmes import last_run, minutes, queued_mail

pytestmark = pytest.mark.django_db(transaction=True)

NAMES = ["mentorship-send-reminders", "site-probe-calendars", "tutoring-expire-requests"]


@pytest.fixture
def beat(settings):
    """It has fired slots for an hour, and no worker has taken them."""
    settings.ESCALATION_EMAILS = ["lead@example.test"]
    table = {name: PINNED[name] for name in NAMES} | {
        "not-due-yet": {**PINNED[NAMES[2]], "schedule": timedelta(days=1)}
    }
    return SimulatedBeat(table).tick(minutes(-60)).tick(minutes(-30)).tick()


def next_round():
    StaleJob.objects.update(noticed_at=F("noticed_at") - timedelta(minutes=5))
    monitor_programmes()


def test_the_check_logs_each_stale_job_once(beat):
    assert check_stale_jobs() == check_stale_jobs() == {"stale": NAMES}
    assert sorted(StaleJob.objects.values_list("name", flat=True)) == NAMES


def test_a_programmes_job_is_escalated_once_at_the_second_round(beat, delivered):
    monitor_programmes()
    assert queued_mail() == 0
    next_round()
    next_round()
    assert sorted(message.subject for message in delivered()) == [f"{name} is not running" for name in NAMES[::2]]


def test_a_job_that_recovers_in_time_is_closed_and_not_escalated(beat, worker):
    monitor_programmes()
    worker.drain()
    next_round()
    assert [stale.name for stale in StaleJob.objects.open()] == NAMES[:1]
    assert [stale.name for stale in StaleJob.objects.exclude(escalated_at=None)] == NAMES[:1]


def test_with_nobody_to_tell_the_monitor_claims_no_success(settings):
    settings.ESCALATION_EMAILS = []
    monitor_programmes()
    assert last_run(monitor_programmes).outcome == "degraded"
