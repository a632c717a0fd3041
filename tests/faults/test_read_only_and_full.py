"""A database that answers, and yet cannot be used."""

import time
from unittest.mock import Mock

import pytest

from teei import health
from teei.jobs.db import own
from teei.jobs.models import Attempt
from teei.jobs.worker.heartbeat import heartbeat
from tests.club.models import Member, Note
from tests.faults import connection_tasks as tasks
from tests.faults.databases import databases, logged_in, read_only, roles
from tests.faults.evidence import attempts, outcomes, ready
from tests.support import driver, seams
from tests.support.waiting import until


@pytest.fixture
def cluster(cluster):
    cluster.settings["CELERY_IMPORTS"].append("tests.faults.connection_tasks")
    return cluster


def test_a_read_only_spell_loses_no_attempt_and_leaves_no_finished_run_uncertain(cluster, postgres, new_gate):
    members = ready(cluster.beat(wait=False), cluster.worker(concurrency=3, wait=False))
    during, after = new_gate(), new_gate()
    ends, writes, lasts = (
        tasks.pays.enqueue(during.path),
        tasks.writes_after.enqueue(during.path),
        tasks.pays.enqueue(after.path),
    )
    during.reached(2), after.reached()

    with read_only(postgres):
        during.open()
        time.sleep(5)  # The outage itself: over two leases long.
        assert [problem["reason"][:25] for problem in health.report()["problems"]] == ["The database is read-only"]

    assert outcomes([ends, writes]) == ["succeeded"] * 2
    after.open()
    assert outcomes([lasts]) == ["succeeded"]
    assert attempts(ends) == attempts(lasts) == [(1, "succeeded")]
    assert attempts(writes) == [(1, "interrupted"), (1, "succeeded")]
    assert "read-only" in Attempt.objects.get(outcome="interrupted").reason
    assert "Traceback" not in members[0].output


def test_with_too_few_connections_work_is_slower_and_nothing_is_blamed_on_a_worker(cluster, gate):
    # Beat has three, the worker two, and each child one. That leaves one for the heartbeats of four.
    with roles(limit=10) as login:
        cluster.settings["DATABASES"] = databases(**login)
        members = ready(cluster.beat(wait=False), cluster.worker(concurrency=4, wait=False))
        handles = [task.enqueue(gate.path) for task in (tasks.pays, tasks.writes_after) * 3]
        gate.reached(3)
        until(lambda: "too many connections" in members[1].output)
        time.sleep(5)  # Over two leases.
        gate.open()
        assert outcomes(handles) == ["succeeded"] * 6
        assert [attempts(handle) for handle in handles] == [[(1, "succeeded")]] * 6
        cluster.close()


@pytest.mark.parametrize("guarded", [True, False])
def test_a_sweep_has_all_its_threads_and_its_heartbeat_beside_djangos_pool(cluster, gate, guarded):
    pytest.importorskip("psycopg_pool")
    Member.objects.bulk_create(Member() for _ in range(4))
    worker = cluster.worker(
        concurrency=1,
        DATABASES=databases(OPTIONS={"pool": True if guarded else {"timeout": 1}}),
        WITHOUT=[] if guarded else ["passing the pool by"],
    )
    handle = tasks.sweeps_side_by_side.enqueue(gate.path)
    if not guarded:
        until(lambda: "Cannot renew a lease, and will keep trying: OperationalError: couldn't get" in worker.output)
        return
    until(lambda: len(list(gate._folder.glob("*.row"))) == 4)
    renewal = driver.sql("SELECT renewed_at FROM teei_jobs_ticket")
    until(lambda: driver.sql("SELECT renewed_at FROM teei_jobs_ticket") != renewal)
    gate.open()
    assert (outcomes([handle]), attempts(handle), Note.objects.count()) == (["succeeded"], [(1, "succeeded")], 4)


@pytest.mark.parametrize("spare", [0, 2])
def test_a_sweep_goes_on_with_the_threads_that_can_connect(worker, gate, caplog, spare):
    Member.objects.bulk_create(Member() for _ in range(8))
    gate.open()
    with roles(limit=1 + spare) as login, logged_in(login):
        assert tasks.sweeps_side_by_side(gate.path)["done"] == 8
    assert Note.objects.count() == 8
    assert spare or "cannot connect" in caplog.text


@pytest.mark.parametrize(
    ("without", "expected"),
    [((), "succeeded"), (("handing back",), "failed"), (("read-only as an outage",), "failed")],
)
def test_an_outage_as_an_effect_opens_uses_up_no_attempt(worker, monkeypatch, remove_guard, without, expected):
    remove_guard(*without)
    faults = ["SET default_transaction_read_only = on"]
    monkeypatch.setattr(tasks, "wait_at", lambda _: faults and driver.sql(faults.pop()))
    handle = tasks.writes_after.enqueue("")
    with driver.worker_process():
        worker.run_due()
    assert (handle.outcome, len(Note.texts())) == (expected, expected == "succeeded")


def test_a_worker_keeps_an_outcome_for_longer_than_a_caller_would(worker, postgres, tune, monkeypatch):
    handle, succeed, pauses = tasks.pays.enqueue(""), seams.current("noting a success"), []

    def succeed_as_the_database_goes(*args):
        postgres.stop()
        return succeed(*args)

    def pause(_):
        pauses.append(True)
        if len(pauses) == 100:
            postgres.start()

    monkeypatch.setattr(tasks, "wait_at", lambda _: None)
    monkeypatch.setattr("teei.jobs.worker.storing.time", Mock(monotonic=time.monotonic, sleep=pause))
    tune("a stopping worker stores for", 0)
    tune("noting a success", succeed_as_the_database_goes)
    try:
        worker.deliver(worker.fetch())
    finally:
        postgres.start()
    assert attempts(handle) == [(1, "succeeded")]


def test_a_heartbeat_gives_up_the_last_connection_to_the_outcome_that_waits_for_it(worker, monkeypatch):
    def lose_the_connection_to_the_heartbeat(_):
        driver.disconnect()
        renewing = "SELECT FROM pg_stat_activity WHERE usename = %s AND query LIKE '%%SET lease_until%%'"
        until(lambda: admin.execute(renewing, [login["USER"]]).rowcount)

    monkeypatch.setattr(tasks, "wait_at", lose_the_connection_to_the_heartbeat)
    until(lambda: not heartbeat._beating)  # A thread that lingers from another test would keep its own login.
    handle = tasks.pays.enqueue("")
    with roles(limit=1) as login, own.another() as admin, logged_in(login):
        worker.deliver(worker.fetch())
    assert attempts(handle) == [(1, "succeeded")]
