from datetime import datetime

import psycopg
import pytest
from celery import group
from django.db import connection

from teei.jobs import job
from teei.jobs.models import Run, Ticket
from tests.club import tasks
from tests.club.models import Note
from tests.support import driver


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


def test_a_commit_with_redis_down_returns_and_still_runs(worker, redis_server):
    redis_server.kill()
    handle = tasks.keyed.enqueue("a")
    redis_server.start()
    worker.reconnect()
    worker.run_due()
    assert handle.outcome == "succeeded"


def test_a_repeated_key_adds_nothing_even_after_history_is_gone(worker):
    first = tasks.note.using(key="welcome:7").enqueue()
    worker.run_due()
    Run.objects.all().delete()
    again = tasks.note.using(key="welcome:7").enqueue()
    assert (again.id, again.created, Run.objects.count()) == (first.id, False, 0)
    assert tasks.note.using(key="welcome:8").enqueue().created


def test_arguments_are_frozen_at_the_call(worker):
    words = ["before"]
    tasks.note.enqueue(text=words)
    words[0] = "after"
    worker.run_due()
    assert Note.objects.get().text.startswith("['before']")


def test_text_that_jsonb_cannot_hold_survives(worker):
    assert tasks.keyed.using(key="a\0b \ud800").enqueue("a\0b").created
    assert Run.objects.get().arguments == '[["a\\u0000b"],{}]'


def test_delay_and_apply_async_store_runs(worker):
    handles = [tasks.keyed.delay("a"), tasks.keyed.apply_async(kwargs={"key": "b"}, queue="slow")]
    tasks.keyed.s("c").delay()
    group(tasks.keyed.s("d"), tasks.keyed.s("e")).delay()
    assert (worker.run_due(), worker.run_due("slow")) == (["succeeded"] * 4, ["succeeded"])
    assert [handle.outcome for handle in handles] == ["succeeded"] * 2
    assert sorted(Note.texts()) == list("abcde")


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
    worker.run_due()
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
    worker.run_due()
    assert handle.result == 3


def test_a_database_error_inline_reaches_the_caller_as_it_is(db):
    with pytest.raises(Exception, match="violates not-null"):
        writes_badly()


def test_a_requests_first_query_gets_djangos_health_check(transactional_db, monkeypatch):
    (own,) = driver.sql("SELECT pg_backend_pid() AS pid")
    with psycopg.connect(**{**connection.get_connection_params(), "context": None}) as other:
        other.execute("SELECT pg_terminate_backend(%(pid)s, 5000)", own)
    monkeypatch.setattr(connection, "health_check_enabled", True)
    connection.health_check_done = False
    assert Run.objects.filter(pk=tasks.keyed.enqueue("a").id).exists()
