"""Django's signals, and the log lines that its own receivers write."""

import pytest
from celery import current_app
from django.contrib.auth.models import Group
from django.tasks.signals import task_enqueued, task_finished, task_started

from teei.jobs.backend import Backend
from teei.jobs.errors import Fenced

SIGNALS = {task_enqueued: "enqueued", task_started: "started", task_finished: "finished"}


@pytest.fixture
def connect():
    receivers = []

    def connect(signal, receiver):
        signal.connect(receiver, sender=Backend)
        receivers.append((signal, receiver))

    yield connect
    for signal, receiver in receivers:
        signal.disconnect(receiver, sender=Backend)


@pytest.fixture
def heard(connect):
    heard = []

    def hear(signal, task_result, **_):
        heard.append((SIGNALS[signal], task_result.status, task_result.attempts))

    for signal in SIGNALS:
        connect(signal, hear)
    return heard


def test_each_attempt_starts_and_only_the_last_finishes(shop, worker, settings, heard):
    settings.JOBS_TASKS = {shop.jam.module_path: {"backoff": 0}}
    shop.jam.enqueue(1)
    worker.run_next(times=2)
    worker.run_due()

    assert heard == [
        ("enqueued", "READY", 0),
        ("started", "RUNNING", 1),
        ("started", "RUNNING", 2),
        ("finished", "SUCCESSFUL", 2),
    ]


def test_django_logs_a_failure_with_its_traceback(shop, worker, heard, caplog):
    result = shop.give_up.enqueue()
    worker.run_due()

    assert heard[-1] == ("finished", "FAILED", 1)
    (record,) = (record for record in caplog.records if record.name == "django.tasks" and record.levelname == "ERROR")
    assert result.id in record.message
    assert str(record.exc_info[1]) == "No stock."


def test_a_receiver_that_raises_in_a_worker_changes_nothing(shop, worker, connect):
    for signal in (task_started, task_finished):
        connect(signal, lambda **_: 1 / 0)
    shop.echo.enqueue()

    assert worker.run_due() == ["succeeded"]


def test_a_receiver_can_enqueue_what_comes_next(shop, worker, connect):
    connect(task_finished, lambda task_result, **_: task_result.task == shop.echo and shop.note.enqueue("next"))
    shop.echo.enqueue()
    worker.run_due()

    assert Group.objects.get().name == "next"


def test_control_inside_the_attempt_it_would_be_fenced(shop, worker, connect, remove_guard):
    remove_guard("leaving the attempt")
    with pytest.raises(Fenced):
        test_a_receiver_can_enqueue_what_comes_next(shop, worker, connect)


def test_in_eager_mode_it_runs_at_once_and_the_signals_keep_their_order(shop, db, settings, heard):
    settings.CELERY_TASK_ALWAYS_EAGER = True
    assert current_app.conf.task_always_eager

    assert shop.add.enqueue(1, 2).return_value == 3
    assert heard == [("enqueued", "READY", 0), ("started", "RUNNING", 1), ("finished", "SUCCESSFUL", 1)]


def test_each_task_of_a_drain_is_announced_as_finished(shop, worker, settings, tune):
    tune("a slice", 60)
    settings.JOBS_TASKS, finished = {shop.add.module_path: {"drain": 5}}, []

    def note(task_result, **_):
        finished.append(task_result.return_value)

    for number in range(3):
        shop.add.enqueue(number, 1)
    task_finished.connect(note)
    try:
        worker.run_one_message()
    finally:
        task_finished.disconnect(note)
    assert finished == [1, 2, 3]
