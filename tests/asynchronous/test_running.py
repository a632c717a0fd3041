"""An async job's effects, and the ways to start one."""

import asyncio
import json
import threading
from contextvars import ContextVar
from functools import wraps
from io import StringIO

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from celery import current_task
from django.core.management import call_command
from django.db import connection
from django.utils import translation

from teei.jobs import job
from teei.jobs.models import Key, Run, RunProgress
from teei.jobs.testing import assert_once, enqueued, run_job
from tests.asynchronous.tasks import double
from tests.club.models import Member, Note
from tests.jobs.sweeps.helpers import members
from tests.support import driver
from tests.support.controls import must_fail

pytestmark = pytest.mark.django_db(transaction=True)


def test_every_way_to_start_it_gives_the_awaited_result(worker, settings):
    assert (double(1), run_job(double, args=[2]).result) == (2, 4)
    handle = double.enqueue(3)
    assert (worker.run_due(), handle.result) == (["succeeded"], 6)
    call_command("jobs", "run", double.name, "--args", "[4]", stdout=StringIO())
    assert Run.objects.latest("created_at").result == 8
    settings.CELERY_TASK_ALWAYS_EAGER = True
    assert double.delay(5).result == 10


def test_a_decorator_may_hide_that_it_is_async():
    async def hidden(run):
        return await run.aonce("key", Note.write, "written")

    assert job(name="asynchronous.hidden")(wraps(hidden)(lambda run: hidden(run)))() is True


def test_the_orm_and_effects_have_the_attempts_thread_and_connection(define):
    def place():
        return [threading.get_ident(), driver.sql("SELECT pg_backend_pid() AS pid")[0]["pid"]]

    @define
    async def looks(run):
        return [await run.astep("place", place), await asyncio.create_task(sync_to_async(place)())]

    assert looks() == [place(), place()]


def test_without_that_they_have_another(remove_guard, request):
    remove_guard("the attempt's own thread")
    must_fail(test_the_orm_and_effects_have_the_attempts_thread_and_connection, request)


def test_it_has_the_context_of_an_ordinary_job(define, worker, settings):
    settings.LANGUAGE_CODE, variable = "de", ContextVar("variable")

    @define
    async def looks(run):
        return [variable.get(), translation.get_language(), current_task.request.id]

    variable.set("set")
    handle = looks.enqueue()
    worker.run_due()
    assert handle.result == ["set", "de", str(handle.id)]


@pytest.mark.django_db
def test_it_sees_a_tests_transaction_and_reports_on_itself(define):
    Note.write("uncommitted")

    @define
    async def looks(run):
        run.progress(1, 2)
        run.degrade("a little")
        return [await Note.objects.acount(), run.stopping, run.last_success]

    finished = run_job(looks)
    assert (finished.outcome, finished.result, RunProgress.objects.get().done) == ("degraded", [1, False, None], 1)


def test_gathered_effects_each_have_a_transaction_of_their_own(define):
    def write(number):
        Note.write(str(number))
        assert not connection.savepoint_ids
        return 1 / (number - 1)

    @define
    async def gathers(run):
        done = await asyncio.gather(*(run.aonce(n, write, n) for n in (0, 1, 2, 0)), return_exceptions=True)
        return [each if isinstance(each, bool) else type(each).__name__ for each in done]

    assert gathers() == [True, "ZeroDivisionError", True, False]
    assert (Note.texts(), Key.objects.count()) == (["0", "2"], 2)


def test_more_effects_may_wait_than_the_socket_holds_wake_ups(define):
    @define
    async def floods(run):
        release = threading.Event()
        first = asyncio.create_task(sync_to_async(release.wait)())
        rest = asyncio.gather(*(sync_to_async(int)(1) for _ in range(2000)))
        await asyncio.sleep(0)
        release.set()
        return await first and sum(await rest)

    assert floods() == 2000


@pytest.mark.parametrize("fails", [False, True])
def test_a_cancelled_effect_is_whole_if_it_had_begun_and_else_never_begins(define, caplog, fails):
    begun, release = threading.Event(), threading.Event()

    def slow():
        begun.set()
        release.wait(60)
        Note.write("slow")
        assert not fails

    @define
    async def gives_up(run):
        both = asyncio.gather(run.aonce("slow", slow), run.aonce("next", Note.write, "next"))
        await asyncio.to_thread(begun.wait, 60)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(both, 0.001)
        release.set()

    gives_up()
    assert (Note.texts(), Key.objects.count()) == (([], 0) if fails else (["slow"], 1))
    assert ("stopped waiting for it" in caplog.text) == fails


def test_a_call_that_timed_out_may_be_made_again(define):
    @define
    async def tries(run):
        begun = asyncio.Event()

        async def hang():
            begun.set()
            await asyncio.Event().wait()

        first = asyncio.create_task(run.acall("ask", hang))
        await begun.wait()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(first, 0.001)
        return await run.acall("ask", asyncio.sleep, 0, ("an", "answer"))

    assert tries() == ["an", "answer"]


def test_calls_are_in_flight_together_and_are_not_made_again_after_a_wait(define):
    made = []
    members(2)

    @define
    async def flow(run):
        meeting = asyncio.Barrier(2)

        async def ask(number):
            await meeting.wait()
            made.append(number)
            return number

        numbers = await asyncio.gather(run.acall("a", ask, 1), run.acall("b", ask, 2))
        swept = await sync_to_async(run.sweep)(Member.objects, lambda m: run.once(m.pk, int), concurrency=2)
        await sync_to_async(run.sleep)("nap", 60)
        children = [await sync_to_async(run.start)(double, number) for number in numbers]
        return [swept["done"], await sync_to_async(run.wait)(children)]

    assert (run_job(flow).result, sorted(made)) == ([2, [2, 4]], [1, 2])


def test_an_effect_may_go_back_to_the_loop_within_its_transaction(define):
    @define
    async def nests(run):
        async def inner():
            await Note.objects.acreate(text="rolled back")
            raise ValueError(json.dumps(run.stopping))

        with pytest.raises(ValueError, match="false"):
            await run.aonce("key", lambda: async_to_sync(inner)())
        return await sync_to_async(double)(4)

    assert (nests(), Note.texts()) == (8, [])


def test_what_it_enqueues_is_linked_to_it(define):
    @define
    async def enqueues(run):
        await double.using(key="k").aenqueue(1)

    finished = run_job(enqueues)
    assert ([each.args for each in enqueued()], Run.objects.get(job=double.name).parent_id) == ([[1]], finished.id)


def test_assert_once_passes_a_careful_job_and_fails_a_careless_one(define):
    @define
    async def careful(run):
        await asyncio.gather(*(run.aonce(n, Note.write, "careful") for n in (1, 2)), return_exceptions=True)

    assert_once(careful, count=Note.objects.count, expected=2)

    @define
    async def careless(run):
        if await run.aonce("key", lambda: None):
            await Note.objects.acreate(text="careless")

    with pytest.raises(AssertionError, match=r"(?s)lost an effect.*asks for the key 'key'\n"):
        assert_once(careless, count=Note.objects.count, expected=3)
