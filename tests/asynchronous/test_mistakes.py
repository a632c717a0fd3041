"""Each is an error that says what to write."""

import asyncio
from functools import partial

import pytest
from django.core.exceptions import SynchronousOnlyOperation

from teei.jobs import job
from teei.jobs.errors import FlowError
from teei.jobs.models import FlowStep, Key
from teei.jobs.policies import registry
from tests.asynchronous.tasks import double
from tests.club.models import Member, Note
from tests.jobs.sweeps.helpers import call
from tests.support.controls import must_fail

pytestmark = pytest.mark.django_db(transaction=True)


def error_of(a_job):
    try:
        a_job()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


ON_THE_LOOP = {
    "await run.aonce(": lambda run: run.once("key", int),
    "await run.astep(": lambda run: run.step("name", int),
    "await run.acall(": lambda run: run.call("name", int),
    "sync_to_async(a_function_with_that_block)": lambda run: run.atomic().__enter__(),
    "await sync_to_async(run.sweep)(": lambda run: run.sweep(Member.objects, id),
    "await sync_to_async(run.claim)(": lambda run: run.claim(Member.objects, limit=1),
    "await sync_to_async(run.start)(": lambda run: run.start(double, 1),
    "await sync_to_async(run.wait)(": lambda run: run.wait([]),
    "await sync_to_async(run.spread)(": lambda run: run.spread(double, Member.objects),
    "await sync_to_async(run.sleep)(": lambda run: run.sleep("nap", 1),
    "await a_job.aenqueue(": lambda run: double.enqueue(1),
}


@pytest.mark.parametrize("advice", ON_THE_LOOP)
def test_what_makes_a_query_is_refused_on_the_loop_and_in_its_threads(define, advice):
    async def directly(run):
        ON_THE_LOOP[advice](run)

    assert advice in error_of(define(directly))
    assert advice in error_of(define(lambda run: asyncio.to_thread(ON_THE_LOOP[advice], run)))


def test_without_that_the_error_does_not_say_what_to_write(remove_guard, request):
    remove_guard("refusing other threads")
    test = test_what_makes_a_query_is_refused_on_the_loop_and_in_its_threads
    must_fail(partial(test, advice="await run.aonce("), request)


FORGOTTEN = {
    "run.aonce": lambda run: run.aonce("key", int),
    "run.astep": lambda run: run.astep("name", int),
    "run.acall": lambda run: asyncio.create_task(run.acall("name", asyncio.Event().wait)),
    "aenqueue": lambda run: double.aenqueue(1),
}


@pytest.mark.parametrize("what", FORGOTTEN)
def test_an_effect_that_is_not_awaited_fails_the_attempt(define, what):
    @define
    async def forgets(run):
        FORGOTTEN[what](run)

    assert f"returned before its {what}(...) had finished" in error_of(forgets)


def test_without_that_the_run_succeeds_with_nothing_done(remove_guard, request):
    remove_guard("requiring awaits")
    must_fail(partial(test_an_effect_that_is_not_awaited_fails_the_attempt, what="run.aonce"), request)


def test_an_effect_that_it_cancelled_is_no_mistake_and_another_task_is_logged(define, caplog):
    tasks = []

    @define
    async def leaves(run):
        tasks.append(asyncio.create_task(asyncio.Event().wait()))
        asyncio.create_task(run.aonce("key", Note.write, "never")).cancel()

    assert (error_of(leaves), Note.texts()) == ("", [])
    assert "now cancelled: Event.wait." in caplog.text


@pytest.mark.parametrize("method", ["aonce", "astep"])
def test_an_async_function_is_no_effect(define, method):
    assert "Pass an ordinary function" in error_of(define(lambda run: getattr(run, method)("k", asyncio.sleep, 0)))
    assert not (Key.objects.exists() or FlowStep.objects.exists())


@pytest.mark.parametrize("method", ["aonce", "astep", "acall"])
def test_an_ordinary_job_cannot_use_them(method):
    with pytest.raises(TypeError, match=f"use run.{method[1:]}"):
        call(lambda run: getattr(run, method)("key", int))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda run: run.acall("name", int), "Pass an async function"),
        (lambda run: run.acall("name", asyncio.Future()), "without calling it"),
        (lambda run: run.acall("name", run.astep, "inner", int), "inside run.call"),
        (lambda run: run.acall("name", run.acall, "inner", asyncio.sleep, 0), "inside run.call"),
        (lambda run: asyncio.gather(*(run.acall("name", asyncio.sleep, 0) for _ in "ab")), "used twice"),
    ],
)
def test_a_call_keeps_the_rules_of_a_flow(define, body, words):
    with pytest.raises(FlowError, match=words):
        define(body)()


def test_async_code_cannot_call_a_job_directly():
    async def view():
        with pytest.raises(SynchronousOnlyOperation, match="aenqueue"):
            double(1)

    asyncio.run(view())


def test_an_async_generator_is_no_job():
    async def yields(run):
        yield

    unfit = job(name="asynchronous.yields")(yields)
    try:
        assert "generator" in registry.policy(unfit.name).problems[0]
    finally:
        unfit.app.tasks.unregister(unfit.name)


def test_eventlet_is_refused(monkeypatch):
    monkeypatch.setattr("teei.jobs.compat.green.has_unshareable_locks", lambda: True)
    assert "prefork, solo, threads or gevent" in error_of(lambda: double(1))
