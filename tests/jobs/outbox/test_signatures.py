from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

import celery
import pytest
from celery import chain, chord, group, shared_task
from celery.app import routes
from celery.canvas import Signature
from django.db import transaction
from kombu.exceptions import OperationalError

from teei.jobs import job
from teei.jobs.models import Run
from teei.jobs.outbox import send_task
from tests.jobs.outbox.retries import endings, skip_wait
from tests.support.waiting import until

calls = []


@shared_task
def note(*args, **kwargs):
    calls.append((args, kwargs))
    return len(calls)


@job
def not_plain(run):
    pass


@pytest.fixture(autouse=True)
def routed_apart(monkeypatch):
    amqp = celery.current_app.amqp
    monkeypatch.setattr(amqp.router, "routes", routes.prepare({note.name: {"queue": "plain"}}))


def published(worker):
    return list(iter(lambda: worker.fetch("plain"), None))


def ids(messages):
    return [message["headers"]["id"] for message in messages]


@pytest.mark.parametrize(("send", "sent"), [(lambda task: send_task(task, key="k"), 0), (Signature.delay, 1)])
def test_a_rollback_takes_the_task_back_which_publishing_directly_cannot(worker, send, sent):
    with suppress(ZeroDivisionError), transaction.atomic():
        send(note.s())
        raise ZeroDivisionError
    worker.drain()

    assert len(published(worker)) == sent


def test_it_is_published_once_after_the_commit_with_the_arguments_it_had(worker):
    arguments = (datetime(2026, 3, 1, tzinfo=UTC), uuid4(), Decimal("1.10"), b"\xff", "\0é")
    names = ["first"]
    with transaction.atomic():
        handle = send_task(note.s(*arguments, names=names), key="k")
        send_task(note.s(), key="k")
        names.append("second")
        assert worker.redis.keys() == []
    worker.drain()

    [message] = published(worker)
    calls.clear()
    worker.deliver(message)
    assert calls == [(arguments, {"names": ["first"]})]
    assert handle.result == {"task_id": message["headers"]["id"]}


@pytest.mark.parametrize(
    ("make", "messages"),
    [
        (lambda: note.s(), 1),
        (lambda: celery.signature("only.known.elsewhere", queue="plain"), 1),
        (lambda: group(note.s(n) for n in range(3)), 3),
        (lambda: group([note.s()] * 2), 2),
        (lambda: group(chain(note.s(), note.s()), note.s()), 2),
        (lambda: note.chunks([(n,) for n in range(5)], 2), 3),
        (lambda: note.map(range(5)), 1),
    ],
    ids=["task", "name", "group", "twins", "nested", "chunks", "map"],
)
def test_a_second_attempt_publishes_the_same_task_ids(worker, monkeypatch, make, messages):
    signature = celery.signature

    class LosesTheAnswer:
        def __init__(self, *args, **kwargs):
            self.real = signature(*args, **kwargs)

        def apply_async(self):
            self.real.apply_async()
            raise OperationalError("Connection reset")

    handle = send_task(make(), key="k")
    with monkeypatch.context() as patch:
        patch.setattr(celery, "signature", LosesTheAnswer)
        worker.drain()
    first = ids(published(worker))
    skip_wait()
    worker.drain()

    assert endings(handle) == ["undispatched", "succeeded"]
    assert len(set(first)) == messages
    assert ids(published(worker)) == first


def test_one_signature_sent_under_two_keys_is_two_tasks(worker):
    signature = note.s()
    send_task(signature, key=1)
    send_task(signature, key=2)
    send_task(note.s().set(task_id="mine"), key=3)
    worker.drain()

    first, second, third = ids(published(worker))
    assert first != second
    assert third == "mine"


def test_a_chain_into_a_chord_runs_to_its_end_on_a_real_worker(cluster):
    def task(name, *args):
        return celery.signature(name, args, immutable=bool(args))

    header = [task("celery.accumulate", n) for n in (1, 2)]
    canvas = chain(task("celery.accumulate", 0), chord(header, task("celery.accumulate")), task("celery.accumulate"))
    handle = send_task(canvas.set(task_id="last"), key="k")
    cluster.worker(concurrency=1, CELERY_RESULT_BACKEND=cluster.redis_url)

    results = celery.Celery(backend=cluster.redis_url, set_as_current=False)
    until(results.AsyncResult("last").ready)
    assert results.AsyncResult("last").result == [[[[1], [2]]]]
    assert until(lambda: handle.result) == {"task_id": "last"}


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: note, "takes a signature"),
        (lambda: note.s(object()), "cannot be stored.*Pass an id"),
        (lambda: group(note.s(), not_plain.s()), "is a job, and needs no outbox"),
    ],
)
def test_what_could_not_be_published_is_refused_at_once(db, make, complaint):
    with pytest.raises(TypeError, match=complaint):
        send_task(make(), key="k")

    assert not Run.objects.exists()
