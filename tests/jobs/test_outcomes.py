"""What is stored when an attempt ends, and what Celery is told."""

from datetime import timedelta

import pytest
from django.utils import timezone, translation

from teei.jobs import GiveUp, NotDispatched, RetryLater, db, job, operations
from teei.jobs.errors import Refused
from teei.jobs.ledger import claiming
from teei.jobs.models import Attempt, Marker, Run, Ticket
from teei.jobs.text import storable
from tests.club import tasks
from tests.club.models import Note
from tests.support.engine import SimulatedBeat, claim


@job(attempts=4, backoff=100)
def raises(run, kind="plain"):
    raise {
        "plain": ValueError("no\0good"),
        "final": GiveUp("never"),
        "later": RetryLater("busy", after=timedelta(hours=1)),
        "undispatched": NotDispatched("no outcome in the reply"),
    }[kind]


@job
def degrades(run):
    run.degrade("two rows were bad")
    return {"rows": 2}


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
    waits = [(ticket.due_at - db.now()).total_seconds() for ticket in Ticket.objects.all()]
    Ticket.objects.update(due_at=db.now())
    return waits


def test_a_failure_backs_off_with_doubling_until_attempts_run_out(worker):
    handle = raises.enqueue()
    for least in (100, 200, 400):
        assert worker.drain() == ["FAILURE"]
        (wait,) = skip_backoff()
        assert least - 30 < wait <= least * 1.25
    worker.drain()
    run = Run.objects.get(pk=handle.id)
    assert (run.outcome, run.last_attempt, run.unsettled, bool(run.completed_at)) == ("failed", 4, True, True)
    assert run.reason == "ValueError: no\\0good"
    assert "in raises" in run.attempts.last().traceback
    assert Marker.objects.get().failures == 1


def test_giving_up_is_final(worker):
    handle = raises.enqueue("final")
    worker.drain()
    assert (handle.outcome, Attempt.objects.count()) == ("failed", 1)


def test_a_job_can_ask_for_a_longer_wait(worker):
    raises.enqueue("later")
    worker.drain()
    assert skip_backoff()[0] > 3500


def test_a_failure_to_dispatch_is_not_a_completion(worker):
    handle = raises.enqueue("undispatched")
    while worker.drain():
        skip_backoff()
    marker = Marker.objects.get()
    assert (handle.outcome, marker.last_completed, marker.last_degraded) == ("undispatched", None, None)
    assert marker.last_undispatched


def test_a_degraded_run_completes_but_is_no_success(worker):
    handle = degrades.enqueue()
    assert worker.drain() == ["SUCCESS"]
    assert (handle.outcome, handle.result, Run.objects.get().reason) == ("degraded", {"rows": 2}, "two rows were bad")
    marker = Marker.objects.get()
    assert marker.last_completed == marker.last_degraded is not None
    assert marker.last_success is None


def test_a_result_that_is_not_json_does_not_undo_a_success(worker, caplog):
    handle = returns_a_model.enqueue()
    worker.drain()
    assert (handle.outcome, handle.result) == ("succeeded", None)
    assert "is not stored" in caplog.text


def deliver_twice(worker):
    tasks.note.enqueue()
    message = worker.fetch()
    hold = claim(Run.objects.get().pk, tasks.note)
    return hold, worker.deliver(message)


def test_a_duplicate_message_does_nothing_and_is_counted(worker):
    _, state = deliver_twice(worker)
    assert (state, Note.objects.count(), Run.objects.get().duplicates) == ("IGNORED", 0, 1)


def test_without_the_check_in_the_claim_a_duplicate_runs(worker, monkeypatch):
    monkeypatch.setattr(claiming, "CLAIM_FREELY", claiming.CLAIM_FREELY.replace("t.claimed_at IS NULL", "true"))
    _, state = deliver_twice(worker)
    assert (state, Note.objects.count()) == ("SUCCESS", 1)


def test_a_message_cannot_cut_a_backoff_short(worker):
    raises.enqueue()
    message = worker.fetch()
    assert [worker.deliver(message), worker.deliver(message)] == ["FAILURE", "IGNORED"]


def test_each_run_starts_in_the_default_language_and_zone(worker):
    leaves_a_mess.enqueue()
    leaves_a_mess.enqueue()
    worker.drain()
    assert Note.texts() == ["en-us UTC"] * 2


def lose_an_attempt(task):
    handle = task.enqueue()
    claim(handle.id, task)
    SimulatedBeat().tick(db.now() + timedelta(seconds=11))
    return handle


def test_a_lost_attempt_is_retried_at_once(worker):
    handle = lose_an_attempt(tasks.note)
    worker.drain()
    assert [attempt.outcome for attempt in Attempt.objects.all()] == ["lost", "succeeded"]
    assert (handle.outcome, Note.objects.get().attempt) == ("succeeded", 2)


def test_at_most_once_leaves_a_lost_attempt_to_a_person(worker):
    handle = lose_an_attempt(charges)
    worker.drain()
    assert (handle.outcome, Note.texts()) == ("uncertain", [])
    operations.retry(handle.id, who="test")
    worker.drain()
    assert (handle.outcome, Note.texts()) == ("succeeded", ["charged"])


@pytest.mark.parametrize(("succeeded", "outcome"), [(True, "succeeded"), (False, "failed")])
def test_a_person_can_settle_the_doubt_without_a_retry(worker, succeeded, outcome):
    handle = lose_an_attempt(charges)
    operations.settle(handle.id, who="test", why="asked the bank", succeeded=succeeded)
    run = Run.objects.get()
    assert (run.outcome, run.unsettled, run.actions.get().why) == (outcome, False, "asked the bank")
    with pytest.raises(Refused, match="nothing to settle"):
        operations.settle(handle.id, who="test")


def test_while_queries_are_logged_each_statement_of_a_run_is_in_the_log(worker, django_assert_num_queries):
    tasks.keyed.enqueue("a")
    message = worker.fetch()
    with django_assert_num_queries(6) as captured:
        worker.deliver(message)
    # The claim; then BEGIN, the fence with its key, the job's own INSERT and COMMIT; then the outcome.
    assert [query["sql"].split()[0] for query in captured] == ["UPDATE", "BEGIN", "WITH", "INSERT", "COMMIT", "WITH"]


def test_text_that_postgresql_would_refuse_is_escaped():
    assert storable("lone \ud800", 100) == "lone \\ud800"
