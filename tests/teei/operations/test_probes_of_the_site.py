import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.test.utils import CaptureQueriesContext

from teei.common.meetings import Status
from teei.jobs import GiveUp
from teei.operations import tasks
from teei.tutoring.models import Booking, Opening
from tests.jobs.outbox.servers import answer, web_server
from tests.teei.programmes import booking, last_run

pytestmark = pytest.mark.django_db(transaction=True)


def outcome(probe):
    with CaptureQueriesContext(connection) as queries:
        probe()
    ours = [query["sql"] for query in queries if "teei_jobs_" not in query["sql"]]
    assert not [sql for sql in ours if sql.lstrip().startswith(("INSERT", "UPDATE", "DELETE"))]
    return last_run(probe).outcome


def test_the_database_probe_finds_a_migration_that_was_not_applied():
    assert outcome(tasks.probe_database) == "succeeded"
    recorder = MigrationRecorder(connection)
    recorder.record_unapplied("evenhall", "0001_initial")
    try:
        assert outcome(tasks.probe_database) == "degraded"
    finally:
        recorder.record_applied("evenhall", "0001_initial")


def test_the_database_probe_finds_connections_running_out(monkeypatch):
    monkeypatch.setattr(tasks, "NEARLY_FULL", 0.001)
    assert outcome(tasks.probe_database) == "degraded"


def test_the_broker_probe_finds_memory_running_out(settings, redis_server, broker):
    settings.CELERY_BROKER_URL = redis_server.url
    assert outcome(tasks.probe_broker) == "succeeded"
    broker.config_set("maxmemory", broker.info("memory")["used_memory"] // 2)
    try:
        assert outcome(tasks.probe_broker) == "degraded"
    finally:
        broker.config_set("maxmemory", 0)


def test_the_web_probe_finds_missing_static_files(settings):
    with web_server() as web:
        settings.SITE_URL = web.url
        web.replies = [answer(200), answer(200), answer(200), answer(404)]
        assert [outcome(tasks.probe_web) for _ in range(2)] == ["succeeded", "degraded"]
    settings.SITE_URL = ""
    with pytest.raises(GiveUp, match="SITE_URL is not set"):
        tasks.probe_web()


@pytest.mark.parametrize(
    "damage", [lambda: Booking.objects.update(status=Status.CANCELLED), lambda: Opening.objects.update(held_for=None)]
)
def test_the_calendar_probe_finds_openings_and_bookings_that_disagree(damage):
    booking(60)
    assert outcome(tasks.probe_calendars) == "succeeded"
    damage()
    assert outcome(tasks.probe_calendars) == "degraded"
