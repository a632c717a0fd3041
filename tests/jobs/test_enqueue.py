from datetime import datetime, timedelta

import pytest
from celery import chain, chord, current_app, group
from django.db import transaction

from teei.jobs import db, job
from teei.jobs.models import Run, Ticket
from tests.club import tasks
from tests.club.models import Note


@job
def parent(run):
    run.once("spawn", tasks.keyed.enqueue, "child")


@job
def countdown(run, n):
    return n + countdown(n - 1) if n else 0


@job
def writes_badly(run):
    Note.objects.create(text=None)


@pytest.fixture
def eager(settings):
    settings.CELERY_TASK_ALWAYS_EAGER = True


def test_a_rollback_leaves_nothing(worker, broker):
    with pytest.raises(RuntimeError), transaction.atomic():
        tasks.keyed.using(key="k").enqueue("a")
        raise RuntimeError
    assert (Run.objects.count(), broker.llen("celery")) == (0, 0)
    assert tasks.keyed.using(key="k").enqueue("a").created


def test_the_bell_rings_only_after_the_commit(worker, broker):
    with transaction.atomic():
        handle = tasks.keyed.enqueue("a")
        assert broker.llen("celery") == 0
    worker.deliver(worker.fetch())
    assert (handle.outcome, handle.result) == ("succeeded", True)


def test_a_commit_with_redis_down_returns_and_still_runs(worker, redis_server):
    redis_server.kill()
    handle = tasks.keyed.enqueue("a")
    redis_server.start()
    worker.reconnect()
    worker.drain()
    assert handle.outcome == "succeeded"


def test_a_repeated_key_adds_nothing_even_after_history_is_gone(worker):
    first = tasks.note.using(key="welcome:7").enqueue()
    worker.drain()
    Run.objects.all().delete()
    again = tasks.note.using(key="welcome:7").enqueue()
    assert (again.id, again.created, Run.objects.count()) == (first.id, False, 0)
    assert tasks.note.using(key="welcome:8").enqueue().created


def test_arguments_are_frozen_at_the_call(worker):
    words = ["before"]
    tasks.note.enqueue(text=words)
    words[0] = "after"
    worker.drain()
    assert Note.objects.get().text.startswith("['before']")


def test_text_that_jsonb_cannot_hold_survives(worker):
    assert tasks.keyed.using(key="a\0b \ud800").enqueue("a\0b").created
    assert Run.objects.get().arguments == '[["a\\u0000b"],{}]'


@pytest.mark.parametrize(
    "call",
    [
        lambda: tasks.note.using(run_after=3600).enqueue(),
        lambda: tasks.note.using(run_after=timedelta(hours=1)).enqueue(),
        lambda: tasks.note.using(run_after=db.now() + timedelta(hours=1)).enqueue(),
        lambda: tasks.note.apply_async(countdown=3600),
        lambda: tasks.note.apply_async(eta=db.now() + timedelta(hours=1)),
    ],
)
def test_a_delay_waits_in_the_database_and_not_in_the_broker(worker, call):
    call()
    assert worker.drain() == []
    assert timedelta(minutes=59) < Ticket.objects.get().due_at - db.now() <= timedelta(hours=1)


def test_delay_and_apply_async_store_runs(worker):
    handles = [tasks.keyed.delay("a"), tasks.keyed.apply_async(kwargs={"key": "b"}, queue="slow")]
    tasks.keyed.s("c").delay()
    group(tasks.keyed.s("d"), tasks.keyed.s("e")).delay()
    assert (len(worker.drain()), len(worker.drain("slow"))) == (4, 1)
    assert [handle.outcome for handle in handles] == ["succeeded"] * 2
    assert sorted(Note.texts()) == list("abcde")


def test_a_message_sent_by_name_becomes_one_run_however_often_it_arrives(worker):
    current_app.send_task(tasks.note.name, ["by name"])
    message = worker.fetch()
    worker.deliver(message)
    worker.deliver(message)
    worker.drain()
    assert (Run.objects.get().outcome, Note.objects.count()) == ("succeeded", 1)


@pytest.mark.parametrize(
    "canvas",
    [
        lambda: chain(tasks.note.si(), tasks.plain.si()).delay(),
        lambda: (tasks.plain.si() | tasks.note.si()).delay(),
        lambda: chord([tasks.note.si(), tasks.note.si()], tasks.plain.si()).freeze(),
        lambda: chord([tasks.plain.si(), tasks.plain.si()], tasks.note.si()).freeze(),
        lambda: tasks.note.apply_async(link=tasks.plain.si()),
    ],
)
def test_a_job_in_a_chain_or_chord_is_refused_before_anything_is_sent(worker, broker, canvas):
    with pytest.raises(TypeError, match="cannot be part of a chain or chord"):
        canvas()
    assert (Run.objects.count(), broker.llen("celery")) == (0, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tasks.keyed.enqueue(Note()), TypeError, "stored as JSON"),
        (lambda: tasks.keyed.enqueue(float("nan")), TypeError, "stored as JSON"),
        (lambda: tasks.keyed.enqueue("x" * 300_000), ValueError, "the limit is 262,144"),
        (lambda: tasks.keyed.enqueue(), TypeError, "missing a required argument: 'key'"),
        (
            lambda: tasks.note.using(run_after=datetime.fromisoformat("2030-01-01")).enqueue(),
            ValueError,
            "no time zone",
        ),
        (lambda: tasks.note.using(run_after="soon").enqueue(), TypeError, "run_after"),
        (lambda: tasks.note.using(key="").enqueue(), TypeError, "empty"),
    ],
)
def test_bad_input_is_refused_at_the_call(db, call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not Run.objects.exists()


def test_a_run_is_linked_to_the_run_that_enqueued_it(worker):
    handle = parent.enqueue()
    worker.drain()
    assert Run.objects.get(job=tasks.keyed.name).parent_id == handle.id


def test_eager_mode_works_inside_a_test_transaction_armed_or_not(db, eager, settings):
    settings.JOBS_ARMED = []
    assert parent.delay().outcome == "succeeded"
    assert Note.texts() == ["child"]


def test_eager_mode_raises_and_leaves_nothing_to_retry(db, eager):
    with pytest.raises(RuntimeError, match="failure 1"):
        tasks.flaky.enqueue(1)
    assert (Run.objects.get().outcome, Ticket.objects.count()) == ("failed", 0)


def test_a_direct_call_runs_inline_even_from_the_same_job(worker):
    assert countdown(3) == 6
    handle = countdown.enqueue(2)
    worker.drain()
    assert handle.result == 3


def test_a_database_error_inline_reaches_the_caller_as_it_is(db):
    with pytest.raises(Exception, match="violates not-null"):
        writes_badly()
