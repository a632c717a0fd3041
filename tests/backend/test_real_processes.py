"""A project with no `@job`, whose workers are told of no module."""

import json

import pytest
from django.contrib.auth.models import Group
from django.tasks import default_task_backend

from teei.jobs.errors import AttemptLost
from teei.jobs.models import Run
from tests.support.waiting import until

APPS = ["django.contrib.contenttypes", "django.contrib.auth", "django_celery_beat", "teei.jobs", "teei.health"]
RESTOCK = "tests.backend.shop.management.commands.restock.restock"


@pytest.fixture
def cluster(cluster, settings):
    cluster.settings = {"INSTALLED_APPS": [*APPS, "tests.backend.shop"], "TASKS": settings.TASKS}
    return cluster


def finished(result_id):
    until(lambda: default_task_backend.get_result(result_id).is_finished)
    return default_task_backend.get_result(result_id)


def test_a_killed_workers_task_is_done_by_another(shop, cluster, tmp_path):
    first = cluster.worker(concurrency=1)
    result = shop.wait_for_a_file.enqueue(str(tmp_path / "go on"))
    until(Group.objects.filter(name="attempt 1").exists)
    second = cluster.worker(concurrency=1)

    first.kill()
    (tmp_path / "go on").touch()

    result = finished(result.id)
    assert (result.return_value, result.worker_ids) == (2, [first.hostname, second.hostname])
    assert [error.exception_class for error in result.errors] == [AttemptLost]
    assert f"Task id={result.id} path={shop.wait_for_a_file.module_path} state=RUNNING" in second.output


def test_a_task_that_only_a_command_imports_is_known_to_the_worker_the_beat_and_health(cluster):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"restock": {"task": RESTOCK, "schedule": 1, "args": ["low"]}}
    cluster.beat(wait=False)
    cluster.worker(concurrency=1)
    enqueuing = cluster.run("restock")
    assert enqueuing.returncode == 0, enqueuing.stderr

    assert finished(enqueuing.stdout.strip()).return_value == "top is full"
    until(Run.objects.filter(origin="schedule", result_json='"low is full"').exists)
    verdicts = json.loads(cluster.run("health", "--json").stdout)["jobs"]
    assert {job["state"] for job in verdicts if "restock" in job["name"]} == {"healthy"}
