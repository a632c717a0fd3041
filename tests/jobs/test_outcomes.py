"""What is stored when an attempt ends."""

from datetime import timedelta

import pytest
from django.utils import timezone, translation

from teei.jobs import job, operations
from teei.jobs.errors import Refused
from teei.jobs.models import Attempt, Run, RunSummary, Ticket
from teei.jobs.text import storable
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import degrades, raises
from tests.support import driver
from tests.support.engine import SimulatedBeat


@job
def returns_a_model(run):
    return Note()


@job
def leaves_a_mess(run):
    Note.write(f"{translation.get_language()} {timezone.get_current_timezone_name()}")
    translation.activate("de")
    timezone.activate("Asia/Tokyo")


@job(at_most_once=True)
def charges(run):
    Note.write("charged")


def skip_backoff():
    waits = [(ticket.due_at - driver.now()).total_seconds() for ticket in Ticket.objects.all()]
    Ticket.objects.update(due_at=driver.now())
    return waits


def test_a_failure_backs_off_with_doubling_until_attempts_run_out(worker):
    handle = raises.enqueue()
    for least in (100, 200, 400):
        assert worker.run_due() == ["failed"]
        (wait,) = skip_backoff()
        assert least - 30 < wait <= least * 1.25
    worker.run_due()
    run = Run.objects.get(pk=handle.id)
    assert (run.outcome, run.last_attempt, run.unsettled, bool(run.completed_at)) == ("failed", 4, True, True)
    assert run.reason == "ValueError: no\\0good"
    assert "in raises" in run.attempts.last().traceback
    assert RunSummary.objects.get().failures == 1


def test_giving_up_is_final(worker):
    handle = raises.enqueue("final")
    worker.run_due()
    assert (handle.outcome, Attempt.objects.count()) == ("failed", 1)


def test_a_job_can_ask_for_a_longer_wait(worker):
    raises.enqueue("later")
    worker.run_due()
    assert skip_backoff()[0] > 3500


def test_a_failure_to_dispatch_is_not_a_completion(worker):
    handle = raises.enqueue("undispatched")
    while worker.run_due():
        skip_backoff()
    marker = RunSummary.objects.get()
    assert (handle.outcome, marker.last_completed, marker.last_degraded) == ("undispatched", None, None)
    assert marker.last_undispatched


def test_a_degraded_run_completes_but_is_no_success(worker):
    handle = degrades.enqueue()
    assert worker.run_due() == ["degraded"]
    assert (handle.outcome, handle.result, Run.objects.get().reason) == ("degraded", {"rows": 2}, "two rows were bad")
    marker = RunSummary.objects.get()
    assert marker.last_completed == marker.last_degraded is not None
    assert marker.last_success is None


def test_a_result_that_is_not_json_does_not_undo_a_success(worker, caplog):
    handle = returns_a_model.enqueue()
    worker.run_due()
    assert (handle.outcome, handle.result) == ("succeeded", None)
    assert "is not stored" in caplog.text


def test_each_run_starts_in_the_default_language_and_zone(worker):
    leaves_a_mess.enqueue()
    leaves_a_mess.enqueue()
    worker.run_due()
    assert Note.texts() == ["en-us UTC"] * 2


def lose_an_attempt(task):
    handle = task.enqueue()
    driver.start(handle.id, task)
    SimulatedBeat().tick(driver.now() + timedelta(seconds=11))
    return handle


def test_a_lost_attempt_is_retried_at_once(worker):
    handle = lose_an_attempt(tasks.note)
    worker.run_due()
    assert [attempt.outcome for attempt in Attempt.objects.all()] == ["lost", "succeeded"]
    assert (handle.outcome, Note.objects.get().attempt) == ("succeeded", 2)


def test_at_most_once_leaves_a_lost_attempt_to_a_person(worker):
    handle = lose_an_attempt(charges)
    worker.run_due()
    assert (handle.outcome, Note.texts()) == ("uncertain", [])
    operations.retry(handle.id, who="test")
    worker.run_due()
    assert (handle.outcome, Note.texts()) == ("succeeded", ["charged"])


@pytest.mark.parametrize(("succeeded", "outcome"), [(True, "succeeded"), (False, "failed")])
def test_a_person_can_settle_the_doubt_without_a_retry(worker, succeeded, outcome):
    handle = lose_an_attempt(charges)
    operations.settle(handle.id, who="test", why="asked the bank", succeeded=succeeded)
    run = Run.objects.get()
    assert (run.outcome, run.unsettled, run.actions.get().why) == (outcome, False, "asked the bank")
    with pytest.raises(Refused, match="nothing to settle"):
        operations.settle(handle.id, who="test")


def test_text_that_postgresql_would_refuse_is_escaped():
    assert storable("lone \ud800", 100) == "lone \\ud800"


def test_an_attempt_that_dies_at_a_limit_before_its_first_renewal_has_timed_out(db):
    driver.store(tasks.note, 200)
    for run_id in driver.states():
        driver.start(run_id, tasks.note, time_limit=1)
    driver.reap(driver.now() + timedelta(seconds=2))
    assert set(Attempt.objects.values_list("outcome", flat=True)) == {"timed_out"}
