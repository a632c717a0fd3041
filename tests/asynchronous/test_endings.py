"""What ends an attempt reaches it through any asyncio code, and the job's own cleanup still runs."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from asgiref.sync import sync_to_async
from celery.exceptions import SoftTimeLimitExceeded

from teei.jobs import GiveUp, Handle, RetryLater, Snooze
from teei.jobs.errors import OutOfBudget
from teei.jobs.models import FlowStep, Run
from tests.asynchronous.tasks import hangs, held
from tests.club.models import Note
from tests.controls.test_interrupting import meanwhile
from tests.support import driver
from tests.support.controls import must_fail
from tests.support.waiting import until

pytestmark = pytest.mark.django_db(transaction=True)


async def swallowed(work):
    await asyncio.gather(work, return_exceptions=True)


async def grouped(*works):
    async with asyncio.TaskGroup() as group:
        for work in works:
            group.create_task(work)


async def defied(work):
    try:
        await work
    except asyncio.CancelledError:
        return


async def raising(error):
    raise error


async def lose(run):
    await sync_to_async(driver.lose)(run.id)
    await run.aonce("key", Note.write, "late")


async def stop(run):
    await sync_to_async(Handle(run.id).stop)()
    await run.astep("late", Note.write, "late")


async def sleep(run):
    await sync_to_async(run.sleep)("nap", 60)


@pytest.mark.parametrize("through", [swallowed, grouped, defied])
@pytest.mark.parametrize(("ending", "outcome"), [(lose, "lost"), (stop, "stopped"), (sleep, "waiting")])
def test_no_asyncio_code_hides_an_ending(define, worker, through, ending, outcome):
    @define
    async def ends(run):
        try:
            await through(ending(run))
        finally:
            await Note.objects.acreate(text="tidied")

    ends.enqueue()
    assert (worker.run_next(), Note.texts()) == ([outcome], ["tidied"])


def test_without_that_gather_turns_a_wait_into_a_success(remove_guard, request):
    remove_guard("keeping endings out of the loop")
    must_fail(
        partial(test_no_asyncio_code_hides_an_ending, through=swallowed, ending=sleep, outcome="waiting"), request
    )


@pytest.mark.parametrize("how", ["stopped", "continued"])
def test_a_call_in_flight_is_stored_before_a_stop_or_the_budget_ends_the_attempt(define, worker, how):
    @define
    async def calls(run):
        begun, refused = asyncio.Event(), asyncio.Event()

        async def slow():
            begun.set()
            await refused.wait()

        first = asyncio.create_task(run.acall("slow", slow))
        await begun.wait()
        await run.astep("moved", int)
        if how == "stopped":
            await sync_to_async(Handle(run.id).stop)()
        else:
            run._attempt._began -= run.remaining
        second = asyncio.create_task(run.acall("new", asyncio.sleep, 0))
        await asyncio.sleep(0)
        await sync_to_async(int)()  # Behind the second's refusal.
        refused.set()
        await asyncio.gather(first, second)

    calls.enqueue()
    assert worker.run_next() == [how]
    assert sorted(FlowStep.objects.values_list("name", flat=True)) == ["moved", "slow"]


def test_without_that_its_result_is_thrown_away(remove_guard, request):
    remove_guard("letting calls finish")
    test = test_a_call_in_flight_is_stored_before_a_stop_or_the_budget_ends_the_attempt
    must_fail(partial(test, how="stopped"), request)


def test_a_call_that_meets_the_ending_itself_is_not_waited_for(define, worker):
    def out_of_budget():
        raise OutOfBudget

    @define
    async def calls(run):
        await run.acall("sweep", sync_to_async(out_of_budget))

    calls.enqueue()
    assert worker.run_next() == ["continued"]


def test_a_call_that_broke_off_at_a_stop_is_not_stored_as_done(define, worker):
    @define
    async def calls(run):
        async def until_stopped():
            await sync_to_async(Handle(run.id).stop)()
            while not run.stopping:
                await asyncio.sleep(0.01)

        await run.acall("half", until_stopped)

    calls.enqueue()
    assert (worker.run_next(), FlowStep.objects.count()) == (["stopped"], 0)


def test_a_loop_of_its_own_sees_a_stop(define, worker):
    @define
    async def loops(run):
        await sync_to_async(Handle(run.id).stop)()
        while not run.stopping:
            await asyncio.sleep(0.01)

    handle = loops.enqueue()
    worker.run_due()
    assert handle.outcome == "cancelled"


@pytest.mark.parametrize(
    ("errors", "outcomes", "reason"),
    [
        ([Snooze(60), Snooze(60)], ["waiting"], ""),
        ([ValueError("bad"), GiveUp("never")], ["failed"], "GiveUp: never"),
        ([ValueError("bad"), RetryLater(after=60)], ["failed"], ""),
        ([Snooze(60), ValueError("bad")], ["failed"], "ValueError: bad"),
        ([KeyError(), ValueError()], ["failed"], "ExceptionGroup"),
    ],
)
def test_an_error_steers_the_run_from_inside_a_task_group(define, worker, errors, outcomes, reason):
    handle = define(lambda run: grouped(grouped(*map(raising, errors)))).enqueue()
    assert worker.run_next() == outcomes
    assert reason in Run.objects.get().attempts.get().reason
    assert handle.outcome == ("failed" if "GiveUp" in reason else None)


def test_without_that_a_snooze_is_a_failure(remove_guard, request):
    remove_guard("unwrapping")
    test = test_an_error_steers_the_run_from_inside_a_task_group
    must_fail(partial(test, errors=[Snooze(60)], outcomes=["waiting"], reason=""), request)


def test_a_stray_cancellation_or_stop_iteration_is_an_ordinary_failure(define):
    with pytest.raises(RuntimeError, match="was cancelled"):
        define(lambda run: raising(asyncio.CancelledError()))()
    with pytest.raises(RuntimeError, match="StopIteration"):
        define(lambda run: run.aonce("key", next, iter(())))()


def test_a_cancel_interrupts_it_in_a_process_of_its_own(worker, gate):
    handle = held.enqueue(gate.path)
    with meanwhile(gate.reached, handle.cancel):
        worker.drain()
    assert (driver.attempts(handle.id), Note.texts()) == ([(1, "cancelled")], ["before", "tidied"])


def test_a_cancel_interrupts_it_in_a_thread_too(worker, gate):
    handle = held.enqueue(gate.path)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(worker.drain), pool.submit(driver.disconnect)
        gate.reached()
        handle.cancel()
    assert (driver.attempts(handle.id), Note.texts()) == ([(1, "cancelled")], ["before", "tidied"])


@contextmanager
def raising_at_a_signal(error):
    def handler(*_):
        raise error

    before = signal.signal(signal.SIGUSR1, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, before)


def send_the_signal():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)


@pytest.mark.parametrize("error", [SoftTimeLimitExceeded, SystemExit, KeyboardInterrupt])
def test_what_a_signal_raises_is_raised_once_the_job_has_tidied_up(define, error):
    @define
    async def signalled(run):
        try:
            send_the_signal()
            await asyncio.Event().wait()
        finally:
            await Note.objects.acreate(text="tidied")

    with raising_at_a_signal(error), pytest.raises(error):
        signalled()
    assert Note.texts() == ["tidied"]


def test_a_second_ctrl_c_leaves_a_job_that_blocks_its_loop(define):
    release, tasks = threading.Event(), []

    @define
    async def blocks(run):
        tasks.append(asyncio.current_task())
        try:
            send_the_signal()
            await asyncio.Event().wait()
        finally:
            send_the_signal()
            release.wait(60)
            await Note.objects.acreate(text="too late")

    with raising_at_a_signal(KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        blocks()
    release.set()
    until(tasks[0].done)
    assert (Run.objects.get().attempts.get().outcome, Note.texts()) == ("lost", [])


def test_it_is_cancelled_at_its_time_limit_where_nothing_can_kill_it(worker):
    hangs.enqueue()
    assert worker.run_due() == ["timed_out"]
