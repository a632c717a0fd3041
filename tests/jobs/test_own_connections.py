from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from django.db import InternalError, connection, connections

from teei.jobs import db
from teei.jobs.compat import waits
from teei.jobs.compat.versions import Range
from teei.jobs.db import own
from teei.jobs.models import Node
from tests.chaos.servers import PgBouncer
from tests.support import driver

LEVEL = "SELECT current_setting('transaction_isolation') AS level"


def in_our_thread(work, **settings):
    """`settings` are the project's, over those of the test's database."""

    def run():
        connection.settings_dict = {**connection.settings_dict, **settings}
        own.take()
        try:
            return work()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def levels():
    with db.atomic():
        inside = driver.sql(LEVEL)
    driver.disconnect()
    with own.another() as other:
        return {inside[0]["level"], driver.sql(LEVEL)[0]["level"], other.execute(LEVEL).fetchone()[0]}


def test_our_threads_pass_the_pool_by_and_keep_the_timeouts_that_the_project_chose(transactional_db):
    def parameters():
        driver.disconnect()
        Node.objects.exists()
        return connection.connection.info.get_parameters()

    theirs = {"pool": {"max_size": -1}, "keepalives_idle": 77}
    found = in_our_thread(parameters, CONN_MAX_AGE=0, OPTIONS=theirs)
    assert (found["keepalives_idle"], found["tcp_user_timeout"], found["connect_timeout"]) == ("77", "10000", "5")
    assert theirs == {"pool": {"max_size": -1}, "keepalives_idle": 77}


def test_a_timeout_in_the_environment_or_in_a_service_file_is_the_projects_choice(monkeypatch, tmp_path):
    (tmp_path / "services").write_text("[shop]\nkeepalives=0\n[other]\ntcp_user_timeout=1\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "30")
    assert set(own.TIMEOUTS) - set(own.timeouts({"service": "shop"})) == {"keepalives", "connect_timeout"}


def test_our_statements_are_read_committed_whatever_the_default(transactional_db):
    options = {"options": "-c default_transaction_isolation=serializable", "isolation_level": 4}
    assert in_our_thread(levels, OPTIONS=options, AUTOCOMMIT=False) == {"read committed"}


def test_nothing_of_ours_is_refused_by_pgbouncer_or_stays_on_its_sessions(transactional_db, postgres):
    driver.sql("ALTER DATABASE postgres SET default_transaction_isolation = serializable")
    try:
        with PgBouncer(postgres.directory, postgres) as pooler:
            assert in_our_thread(levels, NAME="postgres", PORT=pooler.port) == {"read committed"}
            with psycopg.connect(pooler.url) as theirs:
                assert theirs.execute(LEVEL).fetchone() == ("serializable",)
    finally:
        driver.sql("ALTER DATABASE postgres RESET default_transaction_isolation")


@pytest.mark.parametrize(("state", "is_outage"), [("25006", True), ("25P02", False), ("XX000", False)])
def test_of_internal_errors_only_a_read_only_server_is_an_outage(transactional_db, state, is_outage):
    with pytest.raises(InternalError) as raised, own.another() as other:
        other.execute(f"DO $$ BEGIN RAISE SQLSTATE '{state}'; END $$")
    assert db.is_outage(raised.value) == is_outage


@pytest.mark.skipif(Range("psycopg", "3.2").too_old, reason="It has no timeout for notifications.")
def test_a_wait_for_notifications_keeps_its_timeout_on_a_watched_connection(transactional_db, monkeypatch):
    monkeypatch.setattr(waits, "WAKES", False)
    with own.another() as other:
        assert list(other.notifies(timeout=0.1)) == []
