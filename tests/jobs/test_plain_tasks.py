"""An ordinary Celery task in the schedule gains a ledger, and otherwise behaves as it did."""

from datetime import timedelta

import pytest
from celery import Task, current_app, shared_task
from celery.schedules import crontab
from django_celery_beat.models import PeriodicTask

from teei.jobs import db
from teei.jobs.delivery import resend
from teei.jobs.models import Attempt, Marker, Run, Ticket
from tests.club import tasks
from tests.club.models import Note
from tests.support.engine import SimulatedBeat, claim, ledger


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


@shared_task(bind=True, max_retries=2)
def retries(self, failures, text="first"):
    Note.write(text)
    if self.request.retries < failures:
        raise self.retry(args=[failures, "again"], countdown=0, exc=ValueError("not yet"))


@shared_task(autoretry_for=[ValueError], max_retries=1, default_retry_delay=0)
def autoretries():
    raise ValueError


@shared_task(acks_late=True)
def repeatable(fail=False):
    assert not fail
    Note.write("ran")


@shared_task(bind=True)
def passes_its_headers_on(self):
    tasks.plain.apply_async(["child"], headers=self.request.headers)


def fire(task, minutes=1, after_each=None, **more):
    beat = SimulatedBeat({"p": {"task": getattr(task, "name", task), "schedule": crontab(), **more}})
    return beat.run_through("2026-03-02 10:00", f"2026-03-02 10:{minutes:02}", after_each=after_each)


def outcomes():
    return [outcome for _, outcome, _ in ledger()]


def test_it_is_recorded_and_a_duplicate_message_does_not_run_it_again(worker):
    fire(tasks.plain, after_each=worker.send)
    message = worker.fetch()
    assert [worker.deliver(message), worker.deliver(message)] == ["SUCCESS", "IGNORED"]
    assert (outcomes(), Note.texts(), Run.objects.get().duplicates) == (["succeeded"], ["plain"], 1)
    assert Marker.objects.get().last_success


def test_outside_the_schedule_it_is_left_alone(worker):
    tasks.plain.delay("by hand")
    assert (worker.drain(), Note.texts(), Run.objects.count()) == (["SUCCESS"], ["by hand"], 0)


def test_its_base_class_still_wraps_it(worker):
    fire(audited)
    worker.drain()
    assert Note.texts() == ["apply_async", "before_start", "__call__", "body", "on_success"]


@pytest.mark.parametrize(("failures", "outcome"), [(2, "succeeded"), (3, "failed")])
def test_its_own_retries_are_attempts_of_one_run(worker, failures, outcome):
    fire(retries, args=[failures], after_each=worker.send)
    first = worker.fetch()
    assert [worker.deliver(first), worker.deliver(first)] == ["RETRY", "IGNORED"]
    worker.drain()
    assert (outcomes(), Note.texts()) == ([outcome], ["first", "again", "again"])
    assert [attempt.number for attempt in Attempt.objects.all()] == [1, 2, 3]


def test_a_retry_message_that_is_lost_is_sent_again_as_it_was(worker, broker):
    fire(retries, args=[1], after_each=worker.send)
    worker.deliver(worker.fetch())
    broker.flushall()
    worker.register()
    worker.age_messages(seconds=10)
    resend.resend(db.now())
    worker.drain()
    assert (outcomes(), Note.texts()) == (["succeeded"], ["first", "again"])


def test_autoretry_keeps_its_limit(worker):
    fire(autoretries)
    assert (worker.drain(), outcomes()) == (["RETRY", "FAILURE"], ["failed"])


@pytest.mark.parametrize(("task", "outcome", "effects"), [(tasks.plain, "failed", 0), (repeatable, "succeeded", 1)])
def test_a_lost_attempt_is_retried_only_if_the_task_asks_for_acks_late(worker, task, outcome, effects):
    beat = fire(task)
    run = Run.objects.get()
    claim(run.pk, task)
    PeriodicTask.objects.update(enabled=False)
    beat.tick(db.now() + timedelta(seconds=11))
    worker.drain()
    assert (Run.objects.get(pk=run.pk).outcome, Note.objects.count()) == (outcome, effects)
    assert run.attempts.first().outcome == "lost"


@pytest.mark.parametrize(("options", "attempts"), [({}, 1), ({"attempts": 2, "backoff": 0}, 2)])
def test_a_failure_is_retried_only_if_the_settings_say_so(worker, settings, options, attempts):
    settings.JOBS_TASKS = {repeatable.name: options}
    fire(repeatable, args=[True])
    assert (worker.drain(), outcomes()) == (["FAILURE"] * attempts, ["failed"])


@pytest.mark.parametrize(("options", "overlaps"), [({}, True), ({"overlap": False}, False)])
def test_it_may_overlap_unless_the_settings_say_otherwise(worker, settings, options, overlaps):
    settings.JOBS_TASKS = {tasks.plain.name: options}
    beat = fire(tasks.plain)
    claim(Run.objects.get().pk, tasks.plain)
    beat.tick("2026-03-02 10:02")
    assert worker.drain() == ["SUCCESS"] * overlaps


def test_a_task_that_it_starts_with_its_own_headers_is_not_taken_for_its_run(worker):
    fire(passes_its_headers_on)
    assert (worker.drain(), Note.texts()) == (["SUCCESS", "SUCCESS"], ["child"])


def messages_after_losing_them_all(worker, broker):
    sent = broker.llen("celery")
    broker.flushall()
    worker.register()
    worker.age_messages(seconds=100)
    resend.resend(db.now(), stuck_too=True)
    return sent, broker.llen("celery")


def test_an_unwatched_task_is_sent_once_for_each_slot_and_never_again(worker, broker, settings):
    settings.JOBS_TASKS = {"elsewhere.task": {"watch": False}}
    fire("elsewhere.task", minutes=3, after_each=worker.send)
    assert messages_after_losing_them_all(worker, broker) == (3, 0)
    assert (outcomes(), Ticket.objects.count()) == (["sent"] * 3, 0)


def test_a_task_that_no_worker_of_ours_knows_is_sent_for_each_slot_and_never_again(worker, broker):
    fire("elsewhere.task", minutes=3, after_each=worker.send)
    assert messages_after_losing_them_all(worker, broker) == (3, 0)


def test_a_task_that_a_worker_of_ours_knows_is_sent_again_and_never_piles_up(worker, broker):
    worker.register()
    fire(tasks.plain, minutes=3, after_each=worker.send)
    assert messages_after_losing_them_all(worker, broker) == (1, 1)


def stock_tick(task, by_name):
    headers = {"celery_beat_task": True, "periodic_task_name": "p"}
    current_app.send_task(task.name, headers=headers) if by_name else task.apply_async(headers=headers)


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize("task", [tasks.plain, tasks.note])
@pytest.mark.parametrize("owner_alive", [True, False])
def test_a_stock_tick_runs_only_when_there_is_no_owner(worker, task, by_name, owner_alive):
    beat = fire(task)
    worker.drain()
    if not owner_alive:
        beat.vanish()
    stock_tick(task, by_name)
    worker.drain()
    strays = sum(Marker.objects.values_list("strays", flat=True))
    assert (Note.objects.count(), strays) == ((1, 1) if owner_alive else (2, 0))
