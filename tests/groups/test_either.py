"""What holds for drain and batch alike."""

from functools import partial

import pytest
from celery import current_task, signals
from django.core import checks
from django.db import transaction

from teei.jobs import operations
from teei.jobs.models import Attempt, Run, RunSummary, Ticket
from teei.jobs.testing import assert_once
from tests.club.models import Note
from tests.club.tasks import plain
from tests.groups.tasks import batched, drained, fan, other
from tests.limits.test_debounce import elsewhere
from tests.support import driver
from tests.support.controls import must_fail

LETTERS = list("abcdefghijkl")


def test_one_message_ends_many_runs_and_each_has_its_own_outcome(worker, task):
    handles = task.enqueue_many(zip(LETTERS))
    assert worker.run_one_message() == ["succeeded"] * 12
    assert (Note.texts(), [handle.result for handle in handles]) == (LETTERS, [text.upper() for text in LETTERS])
    assert len(set(Attempt.objects.values_list("task_id", flat=True))) == 1
    assert (Ticket.objects.count(), RunSummary.objects.get().last_outcome) == (0, "succeeded")


def test_a_bad_run_fails_alone_and_is_tried_again_alone(worker, task, caplog):
    handles = task.enqueue_many(zip(["a", "b", "bad", "c", "d", "e"]))
    assert sorted(worker.run_one_message()) == ["failed", *["succeeded"] * 5]
    assert (Note.texts(), driver.attempts(handles[2].id)) == (list("abcde"), [(1, "failed")])
    assert [str(record.exc_info[1]) for record in caplog.records if record.exc_info] == ["bad"]

    task.using(run_after=-60).enqueue_many(zip("fg"))
    Ticket.objects.filter(pk=handles[2].id).update(due_at=driver.now())
    assert worker.run_one_message() == ["succeeded"] * 2
    assert (worker.run_due(), handles[2].outcome) == (["failed"], "failed")


def test_only_runs_with_the_same_context_and_priority_go_together(worker, task):
    def note_the_header(task, **_):
        Note.write(f"in {task.request.headers['tenant']}")

    for number, tenant in enumerate("xyxyx"):
        task.apply_async([f"{tenant}{number}"], headers={"tenant": tenant, "sentry-trace": str(number)})
    task.apply_async(["elsewhere"], headers={"tenant": "x"}, queue="other")
    task.using(priority=-1).enqueue("humble")
    signals.task_prerun.connect(note_the_header)
    try:
        worker.run_one_message()
    finally:
        signals.task_prerun.disconnect(note_the_header)
    assert Note.texts() == ["in x", "x0", "x2", "x4"]


def test_without_that_one_tenants_runs_get_anothers_context(worker, remove_guard, request):
    remove_guard("telling contexts apart")
    must_fail(partial(test_only_runs_with_the_same_context_and_priority_go_together, task=drained), request)


def test_a_pause_holds_back_what_has_not_been_claimed(worker, task, inside):
    @inside
    def pause(run, given):
        if "b" in given:
            elsewhere(lambda: operations.pause_job(task.name, who="test")).result(30)

    task.enqueue_many(zip(LETTERS))
    worker.run_one_message()
    assert Note.texts() == LETTERS[: 5 if task is batched else 6]


def test_without_that_it_goes_on_through_the_pause(worker, remove_guard, request):
    remove_guard("a follower's obstacles")
    must_fail(partial(test_a_pause_holds_back_what_has_not_been_claimed, task=batched), request)


@pytest.mark.parametrize("how", ["cancel", "stop"])
@pytest.mark.parametrize("victim", [1, 3])
def test_a_run_that_is_ended_in_a_group_takes_no_effect_and_costs_the_others_nothing(worker, task, inside, how, victim):
    handles = task.enqueue_many(zip("abcde"))

    @inside
    def end_it(run, given):
        if "b" in given and not Run.objects.filter(outcome="succeeded", pk=handles[2].id):
            elsewhere(getattr(handles[victim], how)).result(30)

    worker.run_one_message()
    worker.run_due()
    assert sorted(Note.texts()) == [text for place, text in enumerate("abcde") if place != victim]
    assert handles.pop(victim).outcome == "cancelled"
    assert [driver.attempts(handle.id) for handle in handles] == [[(1, "succeeded")]] * 4


def test_a_run_that_is_not_due_or_is_too_late_is_not_taken(worker, task):
    task.enqueue("a"), task.using(run_after=3600).enqueue("later"), task.apply_async(["late"], expires=0.001)
    task.enqueue("b")
    worker.run_one_message()
    assert Note.texts() == ["a", "b"]


def test_debounced_runs_go_together_with_their_last_arguments(worker, task):
    for key, text in ["1a", "2b", "3c", "2B"]:
        task.using(debounce=key).enqueue(text)
    with transaction.atomic():
        task.using(debounce="3").enqueue("C")
        assert len(elsewhere(worker.run_one_message).result(30)) == 2
    worker.run_due()
    assert Note.texts() == ["a", "B", "C"]


def test_children_go_together_and_wake_their_parent(worker):
    parent = fan.enqueue(LETTERS)
    worker.run_next()
    assert [len(worker.run_one_message()) for _ in range(2)] == [12, 12]
    worker.run_due()
    assert parent.result == [times * text.upper() for times in (1, 2) for text in LETTERS]


def test_retried_runs_go_together_and_clear_their_failures(worker, task, inside):
    @inside
    def fail_at_first(run, _):
        assert run.attempt > 2

    handles = task.enqueue_many(zip("abc"))
    for _ in range(2):
        Ticket.objects.update(due_at=driver.LONG_AGO)
        worker.run_due()
    assert RunSummary.objects.get().failures == 3
    for handle in handles:
        operations.retry(handle.id, who="test")
    assert (worker.run_one_message(), RunSummary.objects.get().failures) == (["succeeded"] * 3, 0)


@pytest.mark.parametrize(("guard", "goes_on"), [(None, False), ("counting queued messages", True)])
def test_behind_a_queue_full_of_its_messages_it_does_not_go_on(worker, task, tune, remove_guard, guard, goes_on):
    remove_guard(*filter(None, [guard]))
    tune("a round", 2), tune("a slice", 1)
    task.enqueue_many(zip(LETTERS))

    def fill_the_queue():
        driver.store(task, 1)
        driver.multiply(task, 10_000)
        Ticket.objects.filter(run__arguments="[[],{}]").update(queue="celery", sent_at=driver.now(), kin=None)

    assert (len(worker.run_one_message(meanwhile=fill_the_queue)) > 4) == goes_on


def test_what_is_enqueued_after_a_commit_or_after_the_function_is_kept(worker, task, inside, monkeypatch):
    inside(lambda run, given: "b" in given and transaction.on_commit(lambda: other.enqueue("after the commit")))
    monkeypatch.setattr(task.__class__, "on_success", lambda *_: other.enqueue("after the function"))
    task.enqueue_many(zip("ab"))
    worker.run_due()
    assert {"after the commit", "after the function"} < set(Note.texts())


def test_a_follower_can_pass_the_messages_headers_on(worker, task, inside):
    inside(lambda run, given: "b" in given and plain.apply_async(["passed on"], headers=current_task.request.headers))
    task.enqueue_many(zip("ab"))
    worker.run_one_message()
    worker.run_due()
    assert "passed on" in Note.texts()


def test_a_direct_call_and_the_test_kit_take_one_run(transactional_db, task):
    assert (task("a"), Note.texts()) == ("A", ["a"])
    Note.objects.all().delete()
    assert_once(task, args=["b"], count=Note.objects.count, expected=1, again=task is drained)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"at_most_once": True}, "cannot go with at_most_once"),
        ({"drain": 2, "batch": 2}, "cannot go together"),
        ({"drain": "50"}, "a whole number of runs"),
        ({"batch": 1001}, "from 1 to 1,000"),
    ],
)
def test_a_check_names_what_does_not_fit(settings, task, options, words):
    settings.JOBS_TASKS = {task.name: options}
    (found,) = (message for message in checks.run_checks(tags=["jobs"]) if message.obj == task.name)
    assert (found.id, words in found.msg) == ("teei.E006", True)
