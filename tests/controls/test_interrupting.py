"""Cancelling a running run stops its code. The test's own main thread plays the child of a prefork worker."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from teei.jobs import operations
from teei.jobs.worker import attempt, interruption
from tests.club.models import Note
from tests.controls import tasks
from tests.controls.helpers import start
from tests.support import driver
from tests.support.waiting import until

ENDLESS = "SELECT pid FROM pg_stat_activity WHERE query LIKE '%%AS endless' AND state = 'active'"


@pytest.fixture(autouse=True)
def short_leases(settings):
    settings.JOBS_TASKS = {task.name: {"lease": 1} for task in (tasks.tidy, tasks.tidy_and_queries, tasks.stubborn)}


@contextmanager
def meanwhile(*steps):
    def take():
        try:
            for step in steps:
                step()
        finally:
            driver.disconnect()

    with ThreadPoolExecutor(1) as elsewhere, driver.worker_process():
        taken = elsewhere.submit(take)
        yield
        taken.result()


def cancel(run):
    return lambda: operations.cancel(run, who="ann")


def test_cancelling_interrupts_a_job_that_writes_outside_run_and_catches_every_exception(worker, gate):
    run = start(tasks.writes_in_a_loop, gate.path)
    with meanwhile(gate.reached, cancel(run)):
        assert worker.drain() == ["FAILURE"]
    assert Path(gate.path, "cleaned up").exists()
    assert driver.attempts(run) == [(1, "cancelled")]


def test_without_that_it_goes_on_writing(worker, gate, remove_guard):
    remove_guard("interrupting")
    run = start(tasks.writes_in_a_loop, gate.path)
    with meanwhile(gate.reached, cancel(run), lambda: until(lambda: Note.objects.count() > 20), gate.open):
        assert worker.drain() == ["SUCCESS"]


def test_a_statement_that_it_waits_for_is_cancelled_and_the_next_run_is_unharmed(worker, gate):
    run = start(tasks.queries)
    with meanwhile(lambda: until(lambda: driver.sql(ENDLESS)), cancel(run)):
        assert worker.drain() == ["FAILURE"]
        gate.open()
        start(tasks.waits, gate.path)
        assert worker.drain() == ["SUCCESS"]
    until(lambda: not driver.sql(ENDLESS))


def test_a_plain_tasks_base_class_gets_to_tidy_up(worker, gate):
    run = start(tasks.tidy, gate.path)
    with meanwhile(gate.reached, cancel(run)):
        worker.drain()
    assert Note.texts() == ["after FAILURE"]


def test_a_plain_tasks_statement_is_cancelled_too_and_its_base_class_can_use_the_database(worker):
    run = start(tasks.tidy_and_queries)
    with meanwhile(lambda: until(lambda: driver.sql(ENDLESS)), cancel(run)):
        worker.drain()
    assert Note.texts() == ["after FAILURE"]
    until(lambda: not driver.sql(ENDLESS))


def test_a_plain_task_that_swallows_the_error_gets_one_that_it_does_not(worker, gate, monkeypatch):
    monkeypatch.setattr(interruption, "AGAIN_AFTER", 0.5)
    run = start(tasks.stubborn, gate.path)
    with meanwhile(gate.reached, cancel(run)):
        assert worker.drain() == ["IGNORED"]
    assert Note.texts() in (["AttemptLost"], [])  # The second may come before the first is written down.


def test_an_attempt_that_was_only_taken_over_is_not_interrupted(worker, gate, monkeypatch):
    asked, was_cancelled = [], attempt.was_cancelled
    monkeypatch.setattr(attempt, "was_cancelled", lambda claim: asked.append(was_cancelled(claim)) or asked[-1])
    run = start(tasks.tidy, gate.path)
    with meanwhile(gate.reached, lambda: driver.lose(run), lambda: until(lambda: asked), gate.open):
        worker.drain()
    assert (asked, Note.texts()) == ([False], ["after SUCCESS"])


def test_where_the_pool_cannot_interrupt_the_log_says_so(worker, gate, caplog):
    run = start(tasks.tidy, gate.path)
    with ThreadPoolExecutor(1) as pool:
        drained = pool.submit(worker.drain)
        pool.submit(driver.disconnect)
        gate.reached()
        operations.cancel(run, who="ann")
        until(lambda: "cannot be interrupted here" in caplog.text)
        gate.open()
    assert (drained.result(), driver.attempts(run)) == (["SUCCESS"], [(1, "cancelled")])


def test_a_last_attempt_whose_transaction_is_ended_for_the_cancel_does_not_get_to_fail_first(worker):
    run = start(tasks.queries_in_a_transaction)
    with meanwhile(lambda: until(lambda: driver.sql(ENDLESS)), cancel(run)):
        worker.drain()
    assert driver.attempts(run) == [(1, "cancelled")]
