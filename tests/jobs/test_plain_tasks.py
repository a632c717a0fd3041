"""An ordinary Celery task in the schedule gains a ledger, and otherwise behaves as it did."""

from datetime import timedelta

import pytest
from celery import Task, current_app, shared_task
from django_celery_beat.models import PeriodicTask

from teei.jobs.models import Run, RunSummary
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import fire, outcomes
from tests.support import driver


class Audited(Task):
    def apply_async(self, *args, **options):
        Note.write("apply_async")
        return super().apply_async(*args, **options)

    def before_start(self, *args):
        Note.write("before_start")

    def __call__(self, *args, **kwargs):
        Note.write("__call__")
        return super().__call__(*args, **kwargs)

    def on_success(self, *args):
        Note.write("on_success")


@shared_task(base=Audited)
def audited():
    Note.write("body")


@shared_task(acks_late=True)
def repeatable(fail=False):
    assert not fail
    Note.write("ran")


def test_its_base_class_still_wraps_it(worker):
    fire(audited)
    worker.run_due()
    assert Note.texts() == ["apply_async", "before_start", "__call__", "body", "on_success"]


@pytest.mark.parametrize(("task", "outcome", "effects"), [(tasks.plain, "failed", 0), (repeatable, "succeeded", 1)])
def test_a_lost_attempt_is_retried_only_if_the_task_asks_for_acks_late(worker, task, outcome, effects):
    beat = fire(task)
    run = Run.objects.get()
    driver.start(run.pk, task)
    PeriodicTask.objects.update(enabled=False)
    beat.tick(driver.now() + timedelta(seconds=11))
    worker.run_due()
    assert (Run.objects.get(pk=run.pk).outcome, Note.objects.count()) == (outcome, effects)
    assert run.attempts.first().outcome == "lost"


@pytest.mark.parametrize(("options", "attempts"), [({}, 1), ({"attempts": 2, "backoff": 0}, 2)])
def test_a_failure_is_retried_only_if_the_settings_say_so(worker, settings, options, attempts):
    settings.JOBS_TASKS = {repeatable.name: options}
    fire(repeatable, args=[True])
    assert (worker.run_due(), outcomes()) == (["failed"] * attempts, ["failed"])


@pytest.mark.parametrize(("options", "overlaps"), [({}, True), ({"overlap": False}, False)])
def test_it_may_overlap_unless_the_settings_say_otherwise(worker, settings, options, overlaps):
    settings.JOBS_TASKS = {tasks.plain.name: options}
    beat = fire(tasks.plain)
    driver.start(Run.objects.get().pk, tasks.plain)
    beat.tick("2026-03-02 10:02")
    assert worker.run_due() == ["succeeded"] * overlaps


def stock_tick(task, by_name):
    headers = {"celery_beat_task": True, "periodic_task_name": "p"}
    current_app.send_task(task.name, headers=headers) if by_name else task.apply_async(headers=headers)


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize("task", [tasks.plain, tasks.note])
@pytest.mark.parametrize("owner_alive", [True, False])
def test_a_stock_tick_runs_only_when_there_is_no_owner(worker, task, by_name, owner_alive):
    beat = fire(task)
    worker.run_due()
    if not owner_alive:
        beat.vanish()
    stock_tick(task, by_name)
    worker.run_due()
    strays = sum(RunSummary.objects.values_list("strays", flat=True))
    assert (Note.objects.count(), strays) == ((1, 1) if owner_alive else (2, 0))
