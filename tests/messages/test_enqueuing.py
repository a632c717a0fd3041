"""When an enqueued run gets a message, and when it gets none."""

from datetime import timedelta

import pytest
from celery import chain, chord, current_app
from django.db import transaction

from teei.jobs.models import Run, Ticket
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import reminder
from tests.support import driver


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


@pytest.mark.parametrize(
    "call",
    [
        lambda: tasks.note.using(run_after=3600).enqueue(),
        lambda: tasks.note.using(run_after=timedelta(hours=1)).enqueue(),
        lambda: tasks.note.using(run_after=driver.now() + timedelta(hours=1)).enqueue(),
        lambda: tasks.note.apply_async(countdown=3600),
        lambda: tasks.note.apply_async(eta=driver.now() + timedelta(hours=1)),
    ],
)
def test_a_delay_waits_in_the_database_and_not_in_the_broker(worker, call):
    call()
    assert worker.drain() == []
    assert timedelta(minutes=59) < Ticket.objects.get().due_at - driver.now() <= timedelta(hours=1)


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


def test_an_unarmed_process_rings_no_bell(worker, broker, settings):
    del settings.JOBS_ARMED
    reminder.enqueue()
    assert (Ticket.objects.count(), broker.llen("celery")) == (1, 0)
