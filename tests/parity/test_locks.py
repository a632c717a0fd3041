"""A run whose base class took a lock: whatever happens to the run, the next one is not locked out."""

from datetime import timedelta

import pytest
from django.db import transaction

from teei.jobs import operations
from teei.jobs.models import Pause, Ticket
from tests.jobs.examples import fire
from tests.messages.test_hooks import Locking, locking, locks
from tests.support import driver
from tests.support.engine import SimulatedBeat
from tests.support.unguarded import REMOVALS, replaced

REMOVALS["freeing a cancelled run's lock"] = replaced("delivery.locks.free_on_commit", lambda _: None)

job = locking[0]


@pytest.fixture(autouse=True)
def _unlocked():
    locks.clear()


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("paused", [False, True])
def test_max_late_spares_it_even_in_a_pause(worker, settings, remove_guard, paused, guarded):
    settings.JOBS_TASKS = {job.name: {"max_late": 600}}
    if not guarded:
        remove_guard("sparing a lock's holder")
    if paused:
        Pause.objects.create(group="default", since=driver.now())
    first = job.enqueue()
    SimulatedBeat().tick(driver.now() + timedelta(hours=1))
    Pause.objects.all().delete()
    worker.drain()
    assert (first.outcome, locks) == (("succeeded", set()) if guarded else ("skipped", {job.name}))


@pytest.mark.parametrize(("guarded", "outcome"), [(True, "succeeded"), (False, "skipped")])
@pytest.mark.parametrize("run_after", [None, 3600], ids=["sent", "delayed"])
def test_a_cancel_frees_its_lock_and_its_message_does_not_free_the_next(
    worker, remove_guard, run_after, guarded, outcome
):
    if not guarded:
        remove_guard("freeing a cancelled run's lock")
    operations.cancel(job.using(run_after=run_after).enqueue().id, who="test")
    stale = worker.fetch()
    second = job.enqueue()
    if stale:
        assert worker.deliver(stale) == "IGNORED"
    assert locks == {job.name}
    worker.drain()
    assert (second.outcome, Ticket.objects.count()) == (outcome, 0)


def test_cancelling_it_again_after_a_retry_does_not_free_the_next_ones_lock(worker):
    first = job.enqueue()
    operations.cancel(first.id, who="test")
    job.enqueue()
    operations.retry(first.id, who="test")
    operations.cancel(first.id, who="test")
    assert locks == {job.name}


def cancel():
    operations.cancel(Ticket.objects.get().pk, who="test")


@pytest.mark.parametrize("task", locking, ids=["job", "plain"])
def test_a_slot_that_had_started_holds_a_new_lock_after_a_retry_and_a_cancel_frees_that(worker, task):
    fire(task, after_each=worker.send)
    driver.start(run := Ticket.objects.get().pk, task)
    cancel()
    assert locks  # The attempt is to free it.
    locks.clear()
    operations.retry(run, who="test")
    worker.send()
    with transaction.atomic():
        cancel()
        assert locks
    assert not locks


def test_an_after_return_that_raises_does_not_fail_the_cancel(worker, monkeypatch, caplog):
    handle = job.enqueue()
    monkeypatch.setattr(Locking, "after_return", lambda *_: 1 / 0)
    cancel()
    assert (handle.outcome, "ZeroDivisionError" in caplog.text) == ("cancelled", True)
