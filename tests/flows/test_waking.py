"""A child that ends just as its parent goes to sleep, or just as another does, is never missed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import transaction

from teei.jobs.errors import Waiting
from teei.jobs.models import AttemptOutcome, Run, Ticket
from tests.club.models import Member
from tests.flows.helpers import children
from tests.flows.tasks import double, pipeline, visit_all, visit_span
from tests.support import driver
from tests.support.waiting import until

IS_BLOCKED = "SELECT 1 FROM pg_locks WHERE NOT granted"
ROWS_READ = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int AS rows FROM pg_class WHERE relname LIKE 'teei%%'"


@contextmanager
def meanwhile(action):
    """The block is a transaction. Before it commits, `action` runs elsewhere until it is done or must wait."""
    with ThreadPoolExecutor(1) as elsewhere:
        with transaction.atomic():
            yield
            done = elsewhere.submit(action)
            until(lambda: done.done() or driver.sql(IS_BLOCKED))
        assert done.result()
        elsewhere.submit(driver.disconnect)


@pytest.fixture
def flow(worker):
    """A waiting parent, and attempts at its last two children."""
    handle = pipeline.enqueue()
    worker.run_next()
    worker.run_next()
    return handle, *(driver.start(child, double) for child in children(handle)[1:])


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("first", ["the child", "the parent"])
def test_a_child_that_ends_while_its_parent_goes_to_sleep_wakes_it(flow, remove_guard, first, guarded):
    if not guarded:
        remove_guard("holding an awaited child")
    handle, other, child = flow
    other.succeed()
    Ticket.objects.filter(pk=handle.id).update(due_at=driver.now())
    parent = driver.start(handle.id, pipeline)

    def go_to_sleep():
        return parent._end(AttemptOutcome.WAITING, waiting=Waiting("children", "", children=[child.run_id]))

    sooner, later = (child.succeed, go_to_sleep) if first == "the child" else (go_to_sleep, child.succeed)
    with meanwhile(later):
        assert sooner()
    assert (driver.state(handle.id) == "ready") == guarded


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_the_last_two_children_ending_at_once_wake_their_parent(flow, remove_guard, order, guarded):
    if not guarded:
        remove_guard("holding an awaited child")
    handle, *last_two = flow
    sooner, later = last_two[::order]
    with meanwhile(later.succeed):
        sooner.succeed()
    assert (driver.state(handle.id) == "ready") == guarded


@pytest.mark.parametrize("guarded", [True, False])
def test_the_owner_wakes_a_parent_whose_child_was_ended_behind_its_back(worker, flow, remove_guard, guarded):
    if not guarded:
        remove_guard("repairing wake-ups")
    handle, *_ = flow
    Ticket.objects.exclude(pk=handle.id).delete()
    Run.objects.filter(outcome=None).exclude(pk=handle.id).update(outcome="cancelled")
    worker.run_due()
    assert (handle.outcome == "failed") == guarded


def test_the_repair_comes_round_to_every_waiting_parent(worker, monkeypatch):
    monkeypatch.setattr("teei.jobs.ledger.children.PAGE", 2)
    handles = [pipeline.enqueue() for _ in range(5)]
    for _ in handles:
        worker.run_next()
    last = Ticket.objects.exclude(waits_for=None).latest("waits_for")
    Ticket.objects.filter(run__parent=last.pk).delete()
    parked = driver.admission.Parked()
    for _ in range(3):
        assert driver.state(last.pk) == "delayed"
        parked.wake()
    assert sorted(driver.state(handle.id) for handle in handles) == ["delayed"] * 4 + ["ready"]


def rows_read_to_end_two(worker, count):
    """The first to start ends, and then the last, which has the parent to tell."""
    driver.forget_everything()
    driver.sql("VACUUM ANALYZE teei_jobs_ticket, teei_jobs_child, teei_jobs_stop")
    worker.lose_messages()
    Member.objects.bulk_create(Member() for _ in range(count))
    handle = visit_all.enqueue(1)
    worker.run_next()
    first, *_, last = children(handle)
    with transaction.atomic():
        before = driver.sql(ROWS_READ)[0]["rows"]
        for child in (first, last):
            assert driver.start(child, visit_span).succeed()
        return driver.sql(ROWS_READ)[0]["rows"] - before


def test_a_childs_end_costs_the_same_however_many_there_are(worker):
    few, many = (rows_read_to_end_two(worker, count) for count in (20, 300))
    assert many < 2 * few
