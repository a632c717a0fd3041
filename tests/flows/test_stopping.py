"""Stopping and cancelling, which reach a run's children."""

from datetime import timedelta

import pytest
from django.db import transaction
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from teei.jobs import Handle, RetryLater, operations
from teei.jobs.errors import Refused
from teei.jobs.ledger import stop as marks
from teei.jobs.models import Action, Run, Stop, Ticket
from tests.club.models import Member, Note
from tests.club.tasks import note
from tests.flows.helpers import children, let_pass, outcomes, reason
from tests.flows.tasks import double, pipeline, visit, write
from tests.support import driver
from tests.support.engine import SimulatedBeat

NEW_WORK = {
    "step": lambda run: run.step("new", write, "new"),
    "call": lambda run: run.call("new", write, "new"),
    "once": lambda run: run.once("new", write, "new"),
    "sweep": lambda run: run.sweep(Member.objects, lambda _: write("new")),
    "locking sweep": lambda run: run.sweep(Member.objects.select_for_update(), lambda _: write("new")),
    "claim": lambda run: run.claim(Member.objects, limit=1) and write("new"),
    "start": lambda run: run.start(double, 1) and write("new"),
}


@pytest.mark.parametrize(("work", "guarded"), [*((work, True) for work in NEW_WORK), ("step", False)])
def test_a_stop_lets_what_is_in_flight_commit_and_starts_nothing_new(worker, define, remove_guard, work, guarded):
    if not guarded:
        remove_guard("refusing new work")
    Member.objects.create()

    @define
    def script(run):
        def in_flight():
            Handle(run.id).stop()
            run.once("a part of it", write, "in flight")

        run.call("first", in_flight)
        with run.atomic():
            write("tidied")
        NEW_WORK[work](run)

    handle = script.enqueue()
    worker.run_due()
    assert (Note.texts() == ["in flight", "tidied"]) == guarded
    assert (handle.outcome, Run.objects.count(), Stop.objects.count()) == ("cancelled", 1, 0)
    assert reason(handle) == f"Stopped by run {handle.id} of {script.name}."


def test_a_stopped_sweep_keeps_its_place_for_a_retry(worker, define):
    members = Member.objects.bulk_create(Member() for _ in range(5))

    @define
    def script(run):
        run.sweep(Member.objects, lambda member: (visit(member), member == members[1] and Handle(run.id).stop()))

    handle = script.enqueue()
    assert worker.run_due() == ["stopped"]
    assert [member.visits for member in Member.objects.order_by("pk")] == [1, 1, 0, 0, 0]
    operations.retry(handle.id, who="a test")
    assert worker.run_due() == ["succeeded"]
    assert [member.visits for member in Member.objects.all()] == [1] * 5
    assert driver.attempts(handle.id) == [(1, "stopped"), (2, "succeeded")]


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("ending", ["succeed", "give_up"])
def test_a_stopped_run_ends_as_cancelled_however_its_attempt_ends(worker, remove_guard, ending, guarded):
    if not guarded:
        remove_guard("ending as stopped")
    handle = note.enqueue()
    attempt = driver.start(handle.id, note)
    assert handle.stop()
    assert handle.outcome is None
    assert getattr(attempt, ending)()
    worker.run_due()
    assert (handle.outcome == "cancelled") == guarded


@pytest.mark.parametrize(("at_most_once", "outcome"), [(False, "cancelled"), (True, "uncertain")])
def test_a_stopped_run_that_is_lost_is_not_started_again(worker, at_most_once, outcome):
    handle = note.enqueue()
    attempt = driver.start(handle.id, note, at_most_once=at_most_once)
    handle.stop()
    attempt.be_lost()
    worker.run_due()
    assert (handle.outcome, Note.texts(), Stop.objects.count()) == (outcome, [], 0)


def test_a_run_that_is_claimed_as_it_is_stopped_does_not_begin(worker):
    handle = double.enqueue(1)
    marks.mark([handle.id], "Stopped.", at_once=False)  # Its stopper dies here.
    worker.deliver(worker.fetch())
    assert (handle.outcome, Note.texts()) == ("cancelled", [])


@pytest.fixture
def family(worker, define):
    """A parent with a child that waits for a grandchild, and with something that it merely enqueued."""

    @define
    def part(run):
        run.wait([run.start(double.using(run_after=60), 1), run.start(double.using(run_after=60), 2)])

    @define
    def script(run):
        run.step("mail", lambda: note.using(run_after=60).enqueue() and None)
        run.wait([run.start(part)])

    handle = script.enqueue()
    worker.run_due()
    return handle, Handle(children(handle)[0])


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("verb", ["stop", "cancel"])
def test_it_reaches_children_and_theirs_but_not_what_was_enqueued(worker, family, remove_guard, verb, guarded):
    if not guarded:
        remove_guard("reaching children", "marking late children")
    parent, child = family
    assert getattr(parent, verb)()
    assert ([parent.outcome, child.outcome, *outcomes(child)] == ["cancelled"] * 4) == guarded
    if guarded:
        assert list(Ticket.objects.values_list("job", flat=True)) == [note.name]
        assert not getattr(parent, verb)()


def test_a_stopped_parent_ends_only_when_its_running_grandchild_has(worker, family):
    parent, child = family
    let_pass(60)
    running = driver.start(children(child)[0], double)
    for _ in range(2):
        operations.stop(parent.id, who="Ada", why="Wrong prices.")
    worker.send()
    assert (parent.outcome, child.outcome, outcomes(child)) == (None, None, [None, "cancelled"])
    with pytest.raises(Refused, match="being stopped"):
        operations.retry(parent.id, who="Ada")

    with running.transaction():
        Note.write("in flight")
    running.succeed()
    worker.run_due()
    assert (parent.outcome, child.outcome, outcomes(child)) == ("cancelled", "cancelled", ["cancelled"] * 2)
    assert {reason(parent), reason(child)} == {"Stopped by Ada. Wrong prices."}
    assert Action.objects.filter(verb="stop").count() == 1
    with pytest.raises(Refused, match="already ended"):
        operations.stop(parent.id, who="Ada")


def test_a_cancel_does_not_wait_for_a_running_grandchild(worker, family):
    parent, child = family
    let_pass(60)
    running = driver.start(children(child)[0], double)
    parent.cancel()
    assert outcomes(child) == ["cancelled"] * 2
    assert not running.succeed()


def test_a_canceller_that_dies_after_its_commit_leaves_the_children_to_the_owner(worker, family, monkeypatch):
    parent, child = family
    with monkeypatch.context() as patch:
        patch.setattr("teei.jobs.delivery.stops._follow_up", lambda: None)
        parent.cancel()
    assert child.outcome is None
    worker.send()
    assert [child.outcome, *outcomes(child)] == ["cancelled"] * 3


@pytest.mark.parametrize("verb", ["stop", "cancel"])
def test_it_is_a_part_of_the_callers_transaction(worker, family, verb):
    parent, _ = family
    with transaction.atomic():
        getattr(parent, verb)()
        transaction.set_rollback(True)
    let_pass(60)
    worker.run_due()
    assert parent.outcome == "succeeded"


@pytest.mark.parametrize("guarded", [True, False])
def test_a_child_that_was_being_started_just_then_is_stopped_too(worker, remove_guard, guarded):
    if not guarded:
        remove_guard("marking late children")
    handle = pipeline.enqueue()
    worker.run_next()
    Stop.objects.create(run_id=handle.id, at_once=False, reason="Stopped.")  # Its stopper saw no child yet.
    worker.send()
    worker.run_due()
    assert (outcomes(handle) == ["cancelled"] * 3) == guarded


def test_a_child_that_is_cancelled_alone_has_ended_badly(worker):
    handle = pipeline.enqueue()
    worker.run_next()
    Handle(children(handle)[2]).cancel()
    worker.run_due()
    assert (handle.outcome, "Cancelled by the project's code" in reason(handle)) == ("failed", True)


@pytest.mark.parametrize("verb", ["step", "call", "once"])
def test_work_that_hears_of_a_stop_is_not_stored_as_done(worker, define, verb):
    done = []

    def loop(run):
        for number in range(3):
            if number == 1 and not Action.objects.filter(verb="retry"):
                marks.mark([run.id], "Enough.", at_once=False)
                if run.stopping:
                    break
            done.append(number)

    @define
    def script(run):
        getattr(run, verb)("loop", loop, run)

    handle = script.enqueue()
    worker.run_due()
    handle.stop()  # The mark was made inside the step's transaction, if it has one.
    operations.retry(handle.id, who="a test")
    worker.run_due()
    assert (handle.outcome, done) == ("succeeded", [0, 0, 1, 2])


@pytest.mark.parametrize(("goes_on", "outcome"), [(False, "succeeded"), (True, "uncertain")])
def test_a_stop_never_calls_an_at_most_once_child_that_has_acted_cancelled(worker, define, goes_on, outcome):
    @define
    def only_once(run):
        Note.write("paid")
        handle.stop()
        if goes_on:
            run.once("record", write, "recorded")

    @define
    def script(run):
        run.wait([run.start(only_once)])

    handle = script.enqueue()
    worker.run_due()
    assert (handle.outcome, outcomes(handle)) == ("cancelled", [outcome])
    if goes_on:
        operations.settle(children(handle)[0], who="a test", succeeded=True)
    operations.retry(handle.id, who="a test")
    worker.run_due()
    assert (handle.outcome, Note.texts()) == ("succeeded", ["paid"])


def test_deleting_a_periodic_task_cancels_the_children_of_its_flow_too(worker, define):
    @define
    def script(run):
        run.start(double.using(run_after=3600), 1)
        raise RetryLater("Not now.", after=3600)

    every = IntervalSchedule.objects.create(every=1, period="days")
    row = PeriodicTask.objects.create(name="flow", task=script.name, interval=every)
    beat = SimulatedBeat().tick()
    handle = Handle(operations.run_now(row, who="a test"))
    worker.run_due()
    row.delete()
    beat.tick(driver.now() + timedelta(minutes=1))
    worker.run_due()
    assert (handle.outcome, outcomes(handle)) == ("cancelled", ["cancelled"])
