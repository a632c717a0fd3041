from datetime import timedelta

import pytest
from django.core import checks

from teei.jobs import Snooze
from teei.jobs.models import Attempt, Run, Ticket
from tests.club.models import Note
from tests.groups.tasks import drained
from tests.limits.test_debounce import elsewhere
from tests.support import driver
from tests.support.controls import must_fail
from tests.support.waiting import until


def test_runs_that_a_stopping_worker_had_reserved_lose_nothing(worker, inside, tune, settings):
    settings.JOBS_TASKS = {drained.name: {"max_late": 3600}}
    inside(lambda run, text: text == "b" and tune("is stopping", lambda: True))
    *_, last = drained.enqueue_many(zip("abcd"))
    waiting = Ticket.objects.filter(pk=last.id).values("attempt", "due_at", "late_at", "started_at", "kin", "grouped")
    before = waiting.get()
    assert worker.run_one_message() == ["succeeded"] * 2
    assert (waiting.get(), driver.state(last.id), Ticket.objects.get(pk=last.id).fence) == (before, "ready", 2)


def test_behind_a_slow_run_the_rest_are_handed_back_and_those_before_it_stored(worker, inside, tune):
    tune("a drain's patience", 1)
    handles, seen = drained.enqueue_many(zip("abcd")), []

    @inside
    def be_slow(run, text):
        if text == "c":
            until(lambda: driver.state(handles[3].id) == "ready", timeout=5)
            seen.append(handles[1].outcome)

    worker.run_one_message()
    assert (seen, Note.texts()) == (["succeeded"], ["a", "b", "c"])
    assert worker.run_due() == ["succeeded"]
    assert Attempt.objects.count() == 4


def test_without_that_they_wait_for_it(worker, remove_guard, request):
    remove_guard("relieving a drain")
    must_fail(test_behind_a_slow_run_the_rest_are_handed_back_and_those_before_it_stored, request)


def test_a_follower_that_was_taken_over_after_its_work_stores_no_outcome(worker, inside):
    handles = drained.enqueue_many(zip("abc"))

    @inside
    def take_over(run, text):
        if text == "c":
            driver.lose(handles[1].id)
            assert driver.start(handles[1].id, drained)

    worker.run_one_message()
    assert [driver.state(handle.id) for handle in handles] == [None, "running", None]


def test_without_its_fence_it_ends_another_attempts_run(worker, remove_guard, request):
    remove_guard("each member's fence")
    must_fail(test_a_follower_that_was_taken_over_after_its_work_stores_no_outcome, request)


def test_each_follower_has_its_own_limit_progress_and_ways_to_end(worker, inside):
    left = []

    @inside
    def vary(run, text):
        left.append(Ticket.objects.get(pk=run.id).deadline - driver.now())
        if text == "snoozes":
            raise Snooze(3600)
        if text == "degrades":
            run.degrade("No milk.")
        if text == "reports":
            run.progress(1, 2)

    handles = drained.enqueue_many(zip(["first", "snoozes", "degrades", "reports", "last"]))
    worker.run_one_message()
    assert [handle.outcome for handle in handles] == ["succeeded", None, "degraded", "succeeded", "succeeded"]
    assert (handles[3].progress.done, min(left[1:]) > timedelta(seconds=900)) == (1, True)


def test_outcomes_outlast_a_lost_connection(worker, inside):
    @inside
    def cut(run, text):
        if text == "bad":
            (own,) = driver.sql("SELECT pg_backend_pid() AS pid")
            elsewhere(lambda: driver.sql("SELECT pg_terminate_backend(%(pid)s, 5000)", **own)).result(30)

    drained.enqueue_many(zip(["a", "b", "bad", "c"]))
    with driver.worker_process():
        worker.run_one_message()
    assert list(Run.objects.order_by("pk").values_list("outcome", flat=True)) == [*["succeeded"] * 2, None, "succeeded"]


@pytest.mark.parametrize("limits", [{"seats": 1}, {"rate": "2/h"}])
def test_in_a_lane_each_run_goes_alone_and_a_check_says_so(worker, lane, settings, limits):
    drained.enqueue_many(zip("abc"))
    lane(**limits)
    settings.JOBS_TASKS = {drained.name: {"lane": "crm"}}
    assert worker.run_one_message() == ["succeeded"]
    assert [each.id for each in checks.run_checks(tags=["jobs"]) if each.obj == drained.name] == ["teei.W080"]
