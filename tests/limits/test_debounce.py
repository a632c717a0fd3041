from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event

import pytest
from celery import signals
from django.db import IntegrityError, transaction
from django.db.models import F

from teei.jobs.errors import FlowError
from teei.jobs.models import Run, Ticket
from teei.jobs.testing import run_job
from tests.club.models import Note
from tests.flows.conftest import define  # noqa: F401
from tests.limits.tasks import index, push
from tests.limits.test_rates import WAITING_FOR_US
from tests.support import driver
from tests.support.waiting import until


def edit(text, key="page", **options):
    return index.using(debounce=key, **options).enqueue(text)


def elsewhere(function, *args):
    def call():
        try:
            return function(*args)
        finally:
            driver.disconnect()

    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(call)
    finally:
        pool.shutdown(wait=False)


def test_a_waiting_run_takes_the_last_arguments_and_keeps_its_time(worker):
    first = edit("one", run_after=30)
    due_at = Ticket.objects.get().due_at
    last = edit("two", run_after=300)
    assert (last.id, first.created, last.created, Ticket.objects.get().due_at) == (first.id, True, False, due_at)
    Ticket.objects.update(due_at=F("due_at") - timedelta(minutes=1))
    worker.run_due()
    assert edit("three").created
    worker.run_due()
    assert Note.texts() == ["two", "three"]


def test_a_call_that_is_rolled_back_changes_nothing_even_once_the_message_is_out(worker):
    edit("one"), edit("two")
    with transaction.atomic():
        edit("regretted")
        transaction.set_rollback(True)
    worker.run_due()
    assert Note.texts() == ["two"]


def test_the_key_is_for_one_job_and_one_context(worker, lane):
    headers = {}

    def add(**message):
        message["headers"].update(headers)

    signals.before_task_publish.connect(add)
    created = []
    for headers["tenant"], headers["sentry-trace"] in [("a", "1"), ("a", "2"), ("b", "2")]:
        created.append(edit("x").created)
    created += [edit("x", key="other").created, push.using(debounce="page").enqueue("x").created]
    signals.before_task_publish.disconnect(add)
    assert created == [True, False, True, True, True]


@pytest.mark.parametrize("guard", [None, "waiting for the run before"])
def test_once_it_has_started_the_next_call_makes_a_run_that_waits_for_it(worker, remove_guard, guard):
    remove_guard(*filter(None, [guard]))
    attempt = driver.start(edit("one").id, index)
    assert attempt.fail()
    Ticket.objects.update(due_at=F("due_at") + timedelta(hours=1))
    second, third = edit("two"), edit("three")
    assert (second.created, third.id) == (True, second.id)
    assert (driver.states()[second.id] == ("blocked", "debounce")) == (not guard)
    if not guard:
        assert worker.run_due() == []
        Ticket.objects.filter(pk=attempt.run_id).update(due_at=driver.LONG_AGO)
        worker.run_due()
        assert Note.texts() == ["one", "three"]


@pytest.mark.parametrize(("guard", "notes"), [(None, ["two"]), ("waking debounced runs", [])])
def test_a_run_that_was_parked_just_as_the_one_before_ended_is_woken(worker, remove_guard, guard, notes):
    remove_guard(*filter(None, [guard]))
    attempt = driver.start(edit("one").id, index)
    edit("two", run_after=-1)
    with transaction.atomic():
        driver.admit()
        assert elsewhere(attempt.succeed).result(30)
    worker.run_due()
    assert Note.texts() == notes


@pytest.mark.parametrize(("guard", "notes"), [(None, ["last"]), ("holding a debounced run", ["first"])])
def test_a_call_that_commits_while_the_run_is_being_claimed_is_not_lost(worker, remove_guard, guard, notes):
    remove_guard(*filter(None, [guard]))
    run_id = edit("first").id
    with transaction.atomic():
        edit("last")
        claiming = elsewhere(driver.attempt, run_id, index)
        until(lambda: claiming.done() or driver.sql(WAITING_FOR_US))
        assert claiming.done() != bool(guard), "The worker does not wait for the caller."
    claiming.result(30)
    worker.run_due()
    assert Note.texts() == notes


@pytest.mark.parametrize(("guard", "notes"), [(None, ["second"]), ("closing a held run", [])])
def test_callers_that_overlap_cannot_keep_a_run_from_starting(worker, remove_guard, guard, notes):
    remove_guard(*filter(None, [guard]))
    run_id, has_called, may_commit = edit("first").id, Event(), Event()

    @transaction.atomic
    def linger():
        edit("third")
        has_called.set()
        may_commit.wait(30)

    with transaction.atomic():
        edit("second")
        assert not elsewhere(driver.attempt, run_id, index).result(30)
        lingering = elsewhere(linger)
        until(lambda: has_called.is_set() or driver.sql(WAITING_FOR_US))
    assert has_called.wait(30)
    driver.attempt(run_id, index)
    started = Note.texts()
    may_commit.set()
    lingering.result(30)
    worker.run_due()
    assert (started, Note.texts()) == (notes, [*notes, "third"])


@pytest.mark.parametrize("option", ["debounce", "partition"])
def test_a_flag_is_no_key(lane, option):
    with pytest.raises(TypeError, match="such as an id"):
        push.using(**{option: False}).enqueue("x")


def test_a_call_that_meets_a_claim_makes_a_new_run(worker):
    run_id = edit("first").id
    with transaction.atomic():
        attempt = driver.start(run_id, index)
        calling = elsewhere(edit, "last")
        until(lambda: driver.sql(WAITING_FOR_US))
    assert calling.result(30).created
    attempt.succeed()
    worker.run_due()
    assert Note.texts() == ["last"]


@pytest.mark.parametrize(("guard", "notes"), [(None, ["last"]), ("one debounced run", ["first", "last"])])
def test_two_first_calls_at_once_make_one_run(worker, remove_guard, guard, notes):
    remove_guard(*filter(None, [guard]))
    with transaction.atomic():
        edit("first")
        calling = elsewhere(transaction.atomic(edit), "last")
        until(lambda: calling.done() or driver.sql(WAITING_FOR_US))
    calling.result(30)
    worker.run_due()
    assert sorted(Note.texts()) == notes


def test_a_transaction_that_cannot_see_the_waiting_run_fails_aloud(worker):
    with pytest.raises(IntegrityError, match="teei_one_per_debounce"), transaction.atomic():
        driver.sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        elsewhere(edit, "first").result(30)
        edit("last")


def test_max_late_never_drops_the_last_call(worker, settings):
    settings.JOBS_TASKS = {index.name: {"max_late": 1}}
    edit("one", run_after=-60)
    assert worker.run_due() == ["succeeded"]


def test_a_child_cannot_be_debounced(db, define):  # noqa: F811
    @define
    def script(run):
        run.start(index.using(debounce="page"), "x")

    with pytest.raises(FlowError, match="no key or debounce"):
        run_job(script)
    assert not Run.objects.filter(job=index.name)
