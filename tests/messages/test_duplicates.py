"""What a worker does with a message that it must not run, and what Celery is told."""

import gc

import pytest
from billiard.einfo import ExceptionInfo

from teei.jobs.models import Run
from tests.club import tasks
from tests.club.models import Note
from tests.club.tasks import keyed
from tests.jobs.examples import degrades, raises
from tests.support import driver


def deliver_twice(worker):
    tasks.note.enqueue()
    message = worker.fetch()
    hold = driver.start(Run.objects.get().pk, tasks.note)
    return hold, worker.deliver(message)


def test_a_duplicate_message_does_nothing_and_is_counted(worker):
    _, state = deliver_twice(worker)
    assert (state, Note.objects.count(), Run.objects.get().duplicates) == ("IGNORED", 0, 1)


def test_without_the_check_in_the_claim_a_duplicate_runs(worker, remove_guard):
    remove_guard("one claim at a time")
    _, state = deliver_twice(worker)
    assert (state, Note.objects.count()) == ("SUCCESS", 1)


def test_celery_sees_a_degraded_run_as_a_success(worker):
    handle = degrades.enqueue()
    assert (worker.drain(), handle.outcome) == (["SUCCESS"], "degraded")


def test_a_message_cannot_cut_a_backoff_short(worker):
    raises.enqueue()
    message = worker.fetch()
    assert [worker.deliver(message), worker.deliver(message)] == ["FAILURE", "IGNORED"]


@pytest.mark.parametrize(("guarded", "kept"), [(True, 0), (False, 5)])
def test_a_duplicate_message_leaves_no_traceback_for_the_garbage_collector(
    worker, request, remove_guard, guarded, kept
):
    def tracebacks():
        return sum(type(thing) is ExceptionInfo for thing in gc.get_objects())

    if not guarded:
        remove_guard("freeing tracebacks")
    keyed.enqueue("a")
    message = worker.fetch()
    worker.deliver(message)
    gc.disable()
    request.addfinalizer(gc.enable)
    before = tracebacks()
    assert [worker.deliver(message) for _ in range(5)] == ["IGNORED"] * 5
    assert tracebacks() - before == kept
