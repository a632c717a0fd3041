"""Steps, calls, sleeps and snoozes."""

from datetime import UTC, date, datetime, timedelta

import pytest
from django.db import connection, transaction

from teei.jobs import Snooze, operations
from teei.jobs.models import FlowStep, Ticket
from tests.club.models import Member, Note
from tests.flows.helpers import let_pass, reason
from tests.flows.tasks import double, write
from tests.support import driver


@pytest.mark.parametrize("guarded", [True, False])
def test_a_step_is_done_once_however_often_the_job_starts_again(worker, define, remove_guard, guarded):
    if not guarded:
        remove_guard("stored steps")

    @define
    def script(run):
        first = run.call("first", write, "first", 1)
        second = run.step("second", write, "second", 2)
        if run.attempt == 1:
            raise RuntimeError
        return first + second

    handle = script.enqueue()
    worker.run_due()
    assert ((Note.texts(), handle.result) == (["first", "second"], 3)) == guarded


def test_a_result_is_read_back_from_json_the_first_time_too(worker, define):
    seen = []

    @define
    def script(run):
        result = run.step("a", lambda: {1: (date(2030, 1, 7), "\0")})
        seen.append(repr(result))
        result.clear()
        if run.attempt == 1:
            raise RuntimeError

    script.enqueue()
    worker.run_due()
    assert seen == [repr({"1": ["2030-01-07", "\0"]})] * 2


def test_a_step_that_raises_leaves_nothing_and_may_be_tried_again_under_its_name(worker, define):
    @define
    def script(run):
        with pytest.raises(ZeroDivisionError):
            run.step("a", lambda: write("rolled back", 1) / 0)
        return run.step("a", write, "kept", 7)

    handle = script.enqueue()
    worker.run_due()
    assert (Note.texts(), handle.result) == (["kept"], 7)


def test_a_call_has_no_transaction_open_and_a_step_has(worker, define):
    @define
    def script(run):
        return [do(do.__name__, lambda: connection.in_atomic_block) for do in (run.call, run.step)]

    handle = script.enqueue()
    worker.run_due()
    assert handle.result == [False, True]


@pytest.mark.parametrize("kind", ["step", "call"])
def test_an_attempt_that_has_lost_its_run_begins_no_step(worker, define, kind):
    @define
    def script(run):
        if run.attempt == 1:
            driver.lose(run.id)
        getattr(run, kind)("a", write, f"by {run.attempt}")

    script.enqueue()
    worker.run_due()
    assert Note.texts() == ["by 2"]


def test_steps_are_progress_so_failures_count_only_in_a_row(worker, define):
    @define
    def script(run):
        for number in range(run.attempt):
            run.step(number, write, str(number))
        if run.attempt < 6:
            raise RuntimeError

    handle = script.enqueue()
    worker.run_due()
    assert (handle.outcome, Note.texts()) == ("succeeded", list("012345"))


def test_a_spent_budget_ends_the_turn_between_two_steps(worker, define, settings):
    settings.JOBS_TASKS = {"tests.flows.tasks.script": {"budget": 0.001}}

    @define
    def script(run):
        for name in "abc":
            run.step(name, lambda name: driver.sql("SELECT pg_sleep(0.002)") and write(name), name)

    script.enqueue()
    assert worker.run_due() == ["continued", "continued", "succeeded"]
    assert Note.texts() == list("abc")


def test_after_a_deploy_a_new_step_runs_and_a_stored_one_is_kept(worker, define):
    @define
    def script(run):
        run.step("old", write, "old", "stored")
        run.step("dropped", write, "dropped")
        run.sleep("deploy", 60)

    handle = script.enqueue()
    worker.run_due()

    @define
    def script(run):
        run.step("new", write, "new")
        run.wait([run.start(double, 1)])
        kept = run.call("old", write, "old again", "changed")
        run.sleep("deploy", 1e6)
        return kept

    let_pass(60)
    worker.run_due()
    assert (Note.texts(), handle.result) == (["old", "dropped", "new", "double 1"], "stored")


@pytest.mark.parametrize("until", [600, timedelta(minutes=10), "a time"])
def test_a_sleep_holds_nothing_and_counts_from_when_it_was_first_reached(worker, define, settings, until):
    settings.JOBS_LANES, settings.JOBS_TASKS = {"one": 1}, {"tests.flows.tasks.script": {"lane": "one"}}

    @define
    def script(run):
        run.sleep("nap", driver.now() + timedelta(minutes=10) if until == "a time" else until)
        Note.write("awake")

    handle = script.enqueue()
    assert worker.run_due() == ["waiting"]
    ticket = Ticket.objects.get()
    assert (ticket.seat, ticket.lease_until, ticket.attempt, ticket.failures_in_a_row) == (None, None, 1, 0)
    assert driver.states()[handle.id] == ("delayed", "sleep")

    let_pass(590)
    operations.retry(handle.id, who="a test")  # It wakes early, and goes back to sleep for the rest.
    assert worker.run_due() == ["waiting"]
    let_pass(10)
    assert worker.run_due() == ["succeeded"]
    assert driver.attempts(handle.id) == [(1, "waiting"), (1, "waiting"), (1, "succeeded")]


@pytest.mark.parametrize("until", [0, -5, datetime(2000, 1, 1, tzinfo=UTC)])
def test_a_sleep_that_is_over_already_costs_no_turn(worker, define, until):
    @define
    def script(run):
        run.sleep("nap", until)

    script.enqueue()
    assert worker.run_due() == ["succeeded"]


def test_a_snooze_spends_no_attempt_and_keeps_what_degraded_the_run(worker, define):
    turns = []

    @define
    def script(run):
        turns.append(run.attempt)
        run.step("a", run.degrade, "no milk")
        if len(turns) < 6:
            raise Snooze(timedelta(minutes=1))

    handle = script.enqueue()
    for _ in range(5):
        assert worker.run_due() == ["waiting"]
        let_pass(60)
    worker.run_due()
    assert (turns, handle.outcome, reason(handle)) == ([1] * 6, "degraded", "no milk")


def test_a_snooze_from_a_sweep_is_for_the_run_and_not_a_bad_row(worker, define):
    Member.objects.create()

    def busy(_):
        raise Snooze(60)

    @define
    def script(run):
        run.sweep(Member.objects, busy, on_error="continue")

    script.enqueue()
    assert worker.run_due() == ["waiting"]


def test_a_wait_passes_through_except_exception(worker, define):
    @define
    def script(run):
        try:
            run.sleep("nap", 60)
        except Exception:
            Note.write("caught")

    script.enqueue()
    assert (worker.run_due(), Note.texts()) == (["waiting"], [])


def in_a_transaction(run):
    with transaction.atomic():
        run.step("a", write, "a")


def twice(run):
    run.step("a", int)
    run.call("a", write, "a")


REFUSED = {
    "used twice": twice,
    "stored as JSON": lambda run: run.step("a", write, "a", Member()),
    "Out of range float": lambda run: run.step("a", write, "a", float("nan")),
    "the limit is 262,144": lambda run: run.step("a", write, "a", "x" * 300_000),
    "run.step cannot be called inside a transaction": in_a_transaction,
    "run.start cannot be called inside a transaction": lambda run: run.step("a", run.start, double, 1),
    "run.sleep cannot be called inside a transaction": lambda run: run.once("a", run.sleep, "b", 1),
    "run.step cannot be called inside run.call": lambda run: run.call("a", run.step, "b", write, "b"),
    "takes a name first": lambda run: run.step(write, "a"),
    "at most 200": lambda run: run.step("a" * 201, write, "a"),
    "without calling it": lambda run: run.step("a", None),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_fails_the_run_at_once_with_a_message_and_stores_nothing(worker, define, message):
    @define
    def script(run):
        REFUSED[message](run)

    handle = script.enqueue()
    assert worker.run_due() == ["failed"]
    assert message in reason(handle)
    assert (Note.texts(), FlowStep.objects.count()) == ([], message == "used twice")


def test_the_step_past_the_limit_is_refused(worker, define, monkeypatch):
    monkeypatch.setattr("teei.jobs.effects.steps.MOST_STEPS", 2)

    @define
    def script(run):
        for name in "abc":
            run.step(name, write, name)

    handle = script.enqueue()
    worker.run_due()
    assert Note.texts() == ["a", "b"]
    assert "may have 2 steps" in reason(handle)


def snooze(run):
    raise Snooze(1)


@pytest.mark.parametrize(
    "wait",
    [
        snooze,
        lambda run: run.sleep("a", 0),
        lambda run: run.wait([]),
        lambda run: run.spread(double, Member.objects),
    ],
)
def test_an_at_most_once_job_cannot_wait(worker, define, wait):
    Member.objects.create()

    @define
    def only_once(run):
        Note.write("effect")
        wait(run)

    handle = only_once.enqueue()
    assert (worker.run_due(), Note.texts()) == (["failed"], ["effect"])
    assert "is at_most_once, and cannot use" in reason(handle)
