"""A `TaskResult` says what the ledger does."""

from functools import partial
from uuid import UUID, uuid4

import pytest
from celery import current_app
from django.tasks import default_task_backend
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch

from teei.jobs import GiveUp, operations
from teei.jobs.errors import AttemptLost
from tests.support import driver
from tests.support.controls import must_fail
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def no_backoff(shop, settings):
    settings.JOBS_TASKS = {task.module_path: {"backoff": 0} for task in (shop.jam, shop.give, shop.give_up)}


def fresh(result):
    result.refresh()
    return result


def classes(result):
    return [error.exception_class for error in result.errors]


def start(result):
    return driver.start(UUID(result.id), current_app.tasks[result.task.module_path])


def test_from_ready_to_successful(shop, worker):
    result = shop.add.enqueue(1, b=2)
    for _ in range(2):
        assert (result.status, result.attempts, result.errors, result.backend) == ("READY", 0, [], "default")
        assert result.enqueued_at and not (result.started_at or result.last_attempted_at or result.finished_at)
        result.refresh()

    worker.run_due()

    assert (fresh(result).status, result.return_value, result.worker_ids) == ("SUCCESSFUL", 3, ["simulated"])
    assert result.enqueued_at < result.started_at == result.last_attempted_at < result.finished_at
    assert shop.add.get_result(result.id) == result


def test_it_is_running_while_a_worker_has_it_and_ready_between_attempts(shop, worker):
    result = shop.echo.enqueue()
    attempt = start(result)
    assert (fresh(result).status, result.worker_ids, result.finished_at) == ("RUNNING", ["elsewhere"], None)

    attempt.be_lost()
    assert (fresh(result).status, result.attempts, classes(result)) == ("READY", 1, [AttemptLost])

    worker.run_due()
    assert (fresh(result).status, result.worker_ids) == ("SUCCESSFUL", ["elsewhere", "simulated"])
    assert result.started_at < result.last_attempted_at


def test_an_error_is_retried_and_the_next_attempt_sees_it(shop, worker):
    result = shop.jam.enqueue(2)

    assert worker.run_due() == ["failed", "failed", "succeeded"]
    assert (fresh(result).return_value, result.attempts) == (["Jammed", "Jammed"], 3)


def test_it_fails_after_the_attempts_in_the_settings(shop, worker, settings):
    settings.JOBS_TASKS = {shop.jam.module_path: {"attempts": 2, "backoff": 0}}
    result = shop.jam.enqueue(5, "first\nos.Jammed: first")
    worker.run_due()

    assert (fresh(result).status, result.attempts, bool(result.finished_at)) == ("FAILED", 2, True)
    assert classes(result) == [shop.Jammed] * 2
    assert result.errors[0].traceback.startswith("KeyError: 'drawer'")
    assert result.errors[0].traceback.endswith("Jammed: first\nos.Jammed: first\n")
    with pytest.raises(ValueError, match="Task failed"):
        _ = result.return_value


def test_control_the_class_is_not_known_unless_it_is_stored(shop, worker, remove_guard, request):
    remove_guard("storing an error's class")
    must_fail(test_it_fails_after_the_attempts_in_the_settings, request)


def test_a_task_may_give_up_or_snooze(shop, worker):
    given_up, dozed = shop.give_up.enqueue(), shop.doze.enqueue()
    worker.run_due()

    assert (fresh(given_up).status, classes(given_up)) == ("FAILED", [GiveUp])
    until(lambda: worker.run_due() or fresh(dozed).is_finished)
    assert (fresh(dozed).return_value, dozed.attempts, dozed.errors) == (1, 1, [])


@pytest.mark.parametrize(("what", "error"), [("object", TypeError), ("nan", ValueError), ("much", ValueError)])
def test_a_result_that_cannot_be_stored_fails_the_task_once(shop, worker, what, error):
    result = shop.give.enqueue(what)

    assert worker.run_due() == ["failed"]
    assert (fresh(result).status, classes(result)) == ("FAILED", [error])
    assert "its result cannot be stored" in result.errors[0].traceback


def test_control_it_would_seem_to_have_returned_none(shop, worker, remove_guard, request):
    remove_guard("failing without a result")
    must_fail(partial(test_a_result_that_cannot_be_stored_fails_the_task_once, what="much", error=ValueError), request)


@pytest.mark.parametrize(("before", "errors"), [("nothing", 1), ("running", 1), ("lost", 2)])
def test_a_cancelled_run_has_failed_and_says_why_until_it_is_retried(shop, worker, before, errors):
    result = shop.add.enqueue(1, 2)
    attempt = before != "nothing" and start(result)
    if before == "lost":
        attempt.be_lost()
    operations.cancel(UUID(result.id), who="ann")

    assert (fresh(result).status, classes(result)) == ("FAILED", [AttemptLost] * errors)
    assert "ann" in result.errors[-1].traceback

    operations.retry(UUID(result.id), who="ann")
    assert (fresh(result).status, result.finished_at) == ("READY", None)
    worker.run_due()
    assert fresh(result).return_value == 3


@pytest.mark.parametrize("result_id", ["", "123", 123, None, "\0", str(uuid4())], ids=range(6))
def test_an_unknown_id_does_not_exist(db, result_id):
    with pytest.raises(TaskResultDoesNotExist):
        default_task_backend.get_result(result_id)


def test_another_tasks_result_is_a_mismatch(shop, worker):
    with pytest.raises(TaskResultMismatch):
        shop.add.get_result(shop.echo.enqueue().id)
