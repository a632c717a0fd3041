from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from teei.jobs.models import Attempt, Run
from tests.club.models import Member, Note
from tests.faults import connection_tasks as tasks
from tests.faults.databases import configured, databases, roles
from tests.faults.evidence import attempts, blocking, effects, outcomes, ready
from tests.support import driver


@pytest.fixture
def cluster(cluster):
    cluster.settings["CELERY_IMPORTS"].append("tests.faults.connection_tasks")
    return cluster


def test_a_frozen_transaction_is_taken_over_under_an_assumed_role_and_around_an_inner_job(cluster, gate):
    with roles() as login:
        cluster.settings["DATABASES"] = databases(**login)
        _, frozen = ready(cluster.beat(wait=False), cluster.worker(wait=False))
        handles = [task.enqueue(gate.path) for task in (tasks.waits_inside, tasks.calls_another)]
        gate.reached(2)
        frozen.freeze()
        cluster.worker(concurrency=1, wait=False)
        assert outcomes(handles) == ["succeeded"] * 2
        assert [(attempts(each), effects(each)) for each in handles] == [([(1, "lost"), (2, "succeeded")], [2])] * 2
        assert Note.texts().count("inner") == 1
        cluster.close()


@pytest.mark.parametrize(
    ("without", "is_ended"), [((), True), (("the login role",), False), (("the caller's tag",), False)]
)
@pytest.mark.parametrize("by", ["assume_role", "options"])
def test_either_guard_is_needed_to_end_such_a_transaction(transactional_db, remove_guard, without, is_ended, by):
    remove_guard(*without)
    driver.store(tasks.calls_another, 1)
    attempt = driver.start(Run.objects.get().pk, tasks.calls_another)
    attempt.let_lease_lapse()

    def log_in():
        role = login["OPTIONS"]["assume_role"]
        options = {by: role if by == "assume_role" else f"-c role={role}"}
        connection.settings_dict = {**connection.settings_dict, **login, "OPTIONS": options}

    with roles() as login, ThreadPoolExecutor(1, initializer=log_in) as frozen:
        transaction = attempt.transaction()
        frozen.submit(transaction.__enter__).result()
        frozen.submit(tasks.inner).result()
        with ThreadPoolExecutor(1, initializer=log_in) as reaper:
            reaper.submit(driver.reap).result()
            reaper.submit(driver.disconnect).result()
        assert bool(frozen.submit(driver.sql, "SELECT pg_sleep(0.2)").exception()) == is_ended
        frozen.submit(transaction.__exit__, None, None, None).exception()
        frozen.submit(driver.disconnect).result()


@pytest.mark.parametrize("debug", [False, True])
def test_no_statement_of_ours_fails_a_run_where_the_default_is_serializable(cluster, postgres, debug):
    """With DEBUG, Django sees every statement, and they take another way."""
    Member.objects.bulk_create(Member() for _ in range(40))
    with configured(postgres, "default_transaction_isolation", "serializable"):
        members = ready(cluster.beat(wait=False), cluster.worker(concurrency=4, wait=False, DEBUG=debug))
        handles = [tasks.sweeps_quickly.enqueue(name) for name in "ab"]
        handles += [tasks.shares_a_key.enqueue(str(number // 3)) for number in range(90)]
        assert set(outcomes(handles)) == {"succeeded"}
    assert set(Attempt.objects.values_list("outcome", flat=True)) == {"succeeded"}
    assert Note.objects.count() == 2 * 40 + 30
    assert not [member.output for member in members if "serialize" in member.output]


@pytest.mark.parametrize(("without", "is_stored"), [((), True), (("read committed",), False)])
def test_an_outcome_that_meets_a_renewal_is_stored_where_the_default_is_serializable(
    cluster, remove_guard, without, is_stored
):
    remove_guard(*without)
    driver.store(tasks.inner, 1)
    attempt = driver.start(Run.objects.get().pk, tasks.inner)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(driver.sql, "SET default_transaction_isolation = serializable").result()
        with blocking(cluster, "UPDATE teei_jobs_ticket SET lease_until = now()") as someone_waits:
            ending = thread.submit(attempt.succeed)
            someone_waits()
        assert (ending.exception() is None) == is_stored
        thread.submit(driver.disconnect).result()
