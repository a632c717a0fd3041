"""The database answers, or seems to, and health says what is wrong with it."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest
from django.db import connection

from teei import health
from teei.health.models import Incident
from teei.health.verdicts import assess
from teei.jobs.db import own
from teei.jobs.reports import database, snapshot
from tests.faults.databases import crowded, read_only
from tests.health.admin.helpers import url
from tests.health.scene import entry
from tests.health.watching import posted
from tests.support.links import Link
from tests.support.waiting import until

TABLE = "django_celery_beat_periodictask"


def only_problem():
    (problem,) = health.report()["problems"]
    assert problem["name"] == "Database"
    return problem["severity"], problem["reason"]


@pytest.fixture
def session(cluster):
    """Opens another session, inside a transaction."""
    opened = []
    yield lambda name: opened.append(psycopg.connect(cluster.database_url, application_name=name)) or opened[-1]
    for each in opened:
        each.close()


@pytest.fixture
def any_lock_counts(monkeypatch):
    monkeypatch.setattr(database, "LONG_LOCK", timedelta(0))
    monkeypatch.setattr(database, "LONG_WAIT", timedelta(0))


def test_a_read_only_database_is_one_incident_which_is_alerted_though_it_cannot_be_stored(scene, watch, postgres):
    scene.start(daily=entry())
    assert watch.at("10:01") == []
    with read_only(postgres):
        scene.now += timedelta(hours=5)  # Beat and the worker have not reported since, and a slot has passed.
        for _ in range(3):
            watch.watchdog.make_pass()
            watch.watchdog.finish()
        assert [problem.key for problem in assess(snapshot.take()).concerns()] == ["database"]
    (alert,) = posted(watch.hook)
    assert alert["reason"].startswith("The database is read-only")
    scene.now -= timedelta(hours=5)
    assert watch.at("10:02", "10:03") == [("recovered", "database")]
    assert Incident.objects.count() == 1


def test_a_migrations_lock_is_named_with_its_table_and_its_holder(scene, watch, session, admin_client):
    scene.start(daily=entry())
    migration = session("migrate")
    migration.execute(f"LOCK {TABLE}")
    severity, reason = only_problem()
    assert severity == "critical"
    assert f"{TABLE} is locked by session {migration.info.backend_pid} (user 'teei', application 'migrate')" in reason
    assert "in a transaction open since 20" in reason
    watch.watchdog.make_pass()
    watch.watchdog.finish()
    assert [alert["reason"] for alert in posted(watch.hook)] == [reason]
    assert f"{TABLE} is locked by" in admin_client.get(url("overview")).text


def test_a_lock_that_lets_health_read_is_named_once_it_has_lasted(scene, session):
    scene.start(daily=entry())
    session("index").execute("LOCK teei_jobs_ticket IN SHARE MODE")
    assert "teei_jobs_ticket is locked by" in until(lambda: database.condition().lock and only_problem())[1]


def test_behind_a_migration_that_waits_the_culprit_is_whoever_keeps_it_waiting(scene, session, any_lock_counts):
    scene.start(daily=entry())
    dump, migration = session("pg_dump"), session("migrate")
    dump.execute(f"SELECT FROM {TABLE}")
    assert database.condition().lock is None
    with ThreadPoolExecutor(1) as thread:
        thread.submit(migration.execute, f"LOCK {TABLE}")
        try:
            lock = until(lambda: database.condition().lock)
        finally:
            dump.rollback()
    migration.rollback()
    assert (lock.application, lock.wanted_by) == ("pg_dump", migration.info.backend_pid)


def test_a_row_that_the_owner_waits_for_is_named(scene, session, any_lock_counts):
    scene.start(daily=entry())
    person, owner = session("psql"), session("beat")
    person.execute(f"UPDATE {TABLE} SET description = 'x'")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(owner.execute, f"UPDATE {TABLE} SET total_run_count = 1")
        try:
            until(lambda: database.condition().lock)
            _, reason = only_problem()
        finally:
            person.rollback()
    assert reason.startswith(f"A row of the database's table {TABLE} is locked by session {person.info.backend_pid}")


def test_running_out_of_connections_is_a_warning_and_then_critical(scene, watch, postgres):
    scene.start(daily=entry())
    with crowded(postgres) as give_back:
        severity, reason = only_problem()
        assert (severity, reason[:35]) == ("critical", "The database is out of connections ")
        for _ in range(6):
            give_back()
        until(lambda: only_problem()[0] == "warning")
        assert "nearly out of connections" in only_problem()[1]
    until(lambda: not health.report()["problems"])


def test_a_database_that_takes_no_connection_and_refuses_none_is_silent(transactional_db, postgres, monkeypatch):
    monkeypatch.setitem(own.TIMEOUTS, "connect_timeout", 2)
    with Link(postgres.port) as link, link.silent(acknowledging=True), monkeypatch.context() as patch:
        patch.setitem(connection.settings_dict, "PORT", link.port)
        assert only_problem()[1].startswith("The database is silent")
