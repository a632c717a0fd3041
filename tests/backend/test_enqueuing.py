"""What a task is enqueued with reaches its run, its worker and its result."""

import json
from datetime import timedelta
from uuid import UUID

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.db import transaction
from django.tasks import default_task_backend, task_backends
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.utils import timezone
from django_celery_beat.clockedschedule import clocked

from teei.jobs import schedules
from teei.jobs.backend import Backend
from teei.jobs.models import Run, Ticket
from teei.jobs.testing import capture
from tests.support import driver
from tests.support.engine import SimulatedBeat


def test_it_has_every_feature_by_either_name(settings):
    settings.TASKS = {**settings.TASKS, "long": {"BACKEND": "teei.jobs.backend.Backend"}}
    assert [type(backend) for backend in task_backends.all()] == [Backend, Backend]
    features = ("defer", "async_task", "get_result", "priority")
    assert all(getattr(default_task_backend, f"supports_{feature}") for feature in features)


def test_a_task_commits_with_its_caller_or_not_at_all(shop, worker):
    with transaction.atomic():
        undone = shop.note.enqueue("undone")
        transaction.set_rollback(True)
    with transaction.atomic():
        shop.note.enqueue("done")
        assert not worker.redis.llen("celery")

    assert worker.redis.llen("celery") == 1
    assert worker.run_due() == ["succeeded"]
    assert Group.objects.get().name == "done"
    with pytest.raises(TaskResultDoesNotExist, match="never committed"):
        undone.refresh()


def test_arguments_and_results_are_made_json_as_django_makes_them(shop, worker):
    result = shop.echo.enqueue((1, 2), b"bytes", run=1, task={"a": ()})
    worker.run_due()

    again = shop.echo.get_result(result.id)
    assert again.args == result.args == [[1, 2], "bytes"]
    assert again.kwargs == result.kwargs == {"run": 1, "task": {"a": []}}
    assert again.return_value == [again.args, again.kwargs]


@pytest.mark.parametrize(
    ("args", "error", "words"),
    [
        ((1,), TypeError, "do not fit tests.backend.shop.tasks.add"),
        ((1, timedelta(1)), TypeError, "Unsupported type"),
        ((1, float("nan")), TypeError, "stored as JSON"),
        ((1, "x" * 300_000), ValueError, "max_bytes"),
    ],
)
def test_bad_arguments_are_refused_at_once(shop, worker, args, error, words):
    with pytest.raises(error, match=words):
        shop.add.enqueue(*args)
    assert not Run.objects.exists()


def test_a_decorator_may_supply_arguments(shop, worker):
    shop.ring_up.enqueue(3)
    assert worker.run_due() == ["succeeded"]


def test_a_higher_priority_goes_first_and_is_read_back(shop, worker):
    with transaction.atomic():
        results = [shop.note.using(priority=priority).enqueue(str(priority)) for priority in (0, -100, 100)]
    worker.run_due()
    assert list(Group.objects.order_by("pk").values_list("name", flat=True)) == ["100", "0", "-100"]
    assert [shop.note.get_result(result.id).task.priority for result in results] == [0, -100, 100]


def test_run_after_waits_in_the_database(shop, worker):
    later = shop.add.using(run_after=timezone.now() + timedelta(hours=1))
    result = later.enqueue(1, 2)
    shop.add.using(run_after=timezone.now() - timedelta(hours=1)).enqueue(3, 4)

    assert worker.run_due() == ["succeeded"]
    assert driver.state(UUID(result.id)) == "delayed"
    assert shop.add.get_result(result.id).task == later


@pytest.mark.parametrize(
    ("name", "queue_name", "options", "queue"),
    [
        ("echo", None, {}, "celery"),
        ("echo", "mail", {}, "mail"),
        ("post", None, {}, "mail"),
        ("post", "default", {}, "celery"),
        ("echo", None, {"queue": "slow"}, "slow"),
        ("post", None, {"queue": "slow"}, "slow"),
        ("echo", "mail", {"queue": "slow"}, "mail"),
    ],
)
def test_the_queue_is_the_calls_or_the_settings_or_the_tasks(shop, worker, settings, name, queue_name, options, queue):
    task = getattr(shop, name).using(queue_name=queue_name)
    settings.JOBS_TASKS = {task.module_path: options}
    result = task.enqueue()

    assert worker.run_due(queue) == ["succeeded"]
    assert task.get_result(result.id).task == task


def test_a_queue_that_has_left_the_settings_is_refused_but_its_runs_go_on(shop, worker, settings):
    task = shop.look_around.using(queue_name="mail")
    result = task.enqueue()
    settings.TASKS = {"default": {"BACKEND": "jobs.backend.Backend"}}

    with pytest.raises(InvalidTask, match="mail"):
        task.enqueue()
    worker.run_due("mail")
    result.refresh()
    assert result.return_value[-1] == "mail"


def test_an_async_task_runs_and_enqueues_and_each_call_has_its_async_twin(shop, worker):
    result = async_to_sync(shop.note_later.aenqueue)("later")
    assert async_to_sync(shop.note_later.aget_result)(result.id).status == "READY"

    assert worker.run_due() == ["succeeded", "succeeded"]
    async_to_sync(result.arefresh)()
    assert result.return_value == 0
    assert str(Run.objects.get(job=shop.note.module_path).parent_id) == result.id


def test_it_takes_a_lane_from_the_settings(shop, worker, settings):
    settings.JOBS_TASKS = {shop.echo.module_path: {"lane": "pair"}}
    for _ in range(3):
        shop.echo.enqueue()

    assert {ticket.lane for ticket in Ticket.objects.all()} == {"pair"}
    assert worker.redis.llen("celery") == 2


def test_a_task_can_be_scheduled(shop, worker):
    beat = SimulatedBeat({"look": {"task": shop.look_around.module_path, "schedule": 60, "kwargs": {"run": 7}}})
    beat.run_through("2026-03-02 14:00", "2026-03-02 14:01")
    worker.run_due()

    result = shop.look_around.get_result(Run.objects.get(job=shop.look_around.module_path, outcome="succeeded").pk)
    assert result.return_value == [result.id, "RUNNING", 1, ["simulated"], {"run": 7}, "default"]


def test_a_run_follows_its_task_to_a_new_name(shop, worker, settings):
    run_id = driver.enqueue_by_name("shop.old.add", json.dumps([[1, 2], {}]), "a key")
    settings.JOBS_TASKS = {shop.add.module_path: {"previous_names": ["shop.old.add"]}}

    assert shop.add.get_result(run_id).status == "READY"
    worker.run_due()
    assert shop.add.get_result(run_id).return_value == 3


def test_an_async_task_ends_as_an_async_job_does(shop, worker):
    result = shop.give_up_in_a_group.enqueue()
    assert worker.run_due() == ["failed"]
    assert shop.give_up_in_a_group.get_result(result.id).status == "FAILED"


def test_code_can_schedule_a_task(shop, worker):
    schedules.set("restock", shop.note, clocked(driver.now()), ["due"])
    SimulatedBeat().tick()
    worker.run_due()
    assert Group.objects.get().name == "due"


def test_capture_records_a_task_even_in_eager_mode(shop, settings):
    settings.CELERY_TASK_ALWAYS_EAGER = True
    with capture() as calls:
        shop.add.using(priority=5.0).enqueue(1, 2)
    assert [(call.args, call.options["priority"]) for call in calls] == [([1, 2], 5)]
