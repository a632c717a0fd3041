"""A call skips Celery's `apply_async` only if that would give what it gave before, and nobody would hear of it."""

import json
from functools import wraps
from inspect import unwrap

import pytest
from celery import Celery, Task, signals

from teei.jobs.delivery import context
from teei.jobs.models import Run, Ticket
from tests.club.tasks import keyed, plain
from tests.support.engine import SimulatedBeat, entry
from tests.support.unguarded import REMOVALS, replaced

REMOVALS["noticing a patch"] = replaced("compat.publishing.is_as_celery_made_it", lambda *_: True)


@pytest.fixture(autouse=True)
def asked(monkeypatch, settings):
    """The runs that Celery was asked about. Another test may have left a library's patches behind."""
    settings.JOBS_ARMED, runs, capture = ["*"], [], context.capture
    monkeypatch.setattr(context, "capture", lambda *args, **more: runs.append(args[0].run_id) or capture(*args, **more))
    monkeypatch.setattr(Task, "apply_async", unwrap(Task.apply_async))
    monkeypatch.setattr(Celery, "send_task", unwrap(Celery.send_task))
    ours = [each for each in signals.before_task_publish.receivers if "notice_publish" in repr(each)]
    monkeypatch.setattr(signals.before_task_publish, "receivers", ours)
    monkeypatch.setattr(signals.after_task_publish, "receivers", [])
    return runs


def headers():
    return [json.loads(run.context).get("headers", {}) for run in Run.objects.order_by("pk")]


def test_each_set_of_options_is_asked_about_once(db, asked):
    for tenant in "abab":
        keyed.apply_async([tenant], headers={"tenant": tenant})
    assert (len(asked), [each["tenant"] for each in headers()]) == (2, list("abab"))


def test_a_receiver_that_is_connected_later_hears_of_every_call(db):
    def add(**message):
        message["headers"]["heard"] = True

    keyed.enqueue("before")
    signals.before_task_publish.connect(add)
    keyed.enqueue("one"), keyed.enqueue("two")
    signals.before_task_publish.disconnect(add)
    keyed.enqueue("after")
    assert ["heard" in each for each in headers()] == [False, True, True, False]


@pytest.mark.parametrize(("guard", "numbers"), [(None, ["1", "2"]), ("noticing a patch", ["1", "1"])])
def test_a_library_that_patches_celery_sees_every_call(db, monkeypatch, remove_guard, guard, numbers):
    remove_guard(*filter(None, [guard]))
    unpatched = Task.apply_async

    @wraps(unpatched)
    def traced(task, args, kwargs, **options):
        return unpatched(task, args, kwargs, **{**options, "headers": {**options["headers"], "number": args[0]}})

    monkeypatch.setattr(Task, "apply_async", traced)
    keyed.enqueue("1"), keyed.enqueue("2")
    assert [each["number"] for each in headers()] == numbers


def test_each_slot_keeps_its_name_and_arguments_and_has_them_checked(worker, asked, monkeypatch):
    monkeypatch.setattr(plain, "ignore_result", True)
    table = {name: entry(60, plain, args=args) for name, args in {"a": ["x"], "b": ["y"], "c": [1, 2]}.items()}
    SimulatedBeat(table).tick("2026-03-02 10:00").tick("2026-03-02 10:01")
    worker.send()
    sent = [message["headers"] for message in iter(worker.fetch, None)]
    assert sorted((each["periodic_task_name"], each["argsrepr"]) for each in sent) == [("a", "['x']"), ("b", "['y']")]
    assert (len(asked) < 3, Ticket.objects.exclude(send_error="").get().cursor.name) == (True, "c")
