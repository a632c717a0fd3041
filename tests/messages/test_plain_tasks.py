"""The messages of an ordinary Celery task in the schedule."""

import pytest
from celery import shared_task

from teei.jobs.models import Attempt, Run, RunSummary, Ticket
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import fire, outcomes


@shared_task(bind=True, max_retries=2)
def retries(self, failures, text="first"):
    Note.write(text)
    if self.request.retries < failures:
        raise self.retry(args=[failures, "again"], countdown=0, exc=ValueError("not yet"))


@shared_task(autoretry_for=[ValueError], max_retries=1, default_retry_delay=0)
def autoretries():
    raise ValueError


@shared_task(bind=True)
def passes_its_headers_on(self):
    tasks.plain.apply_async(["child"], headers=self.request.headers)


def test_it_is_recorded_and_a_duplicate_message_does_not_run_it_again(worker):
    fire(tasks.plain, after_each=worker.send)
    message = worker.fetch()
    assert [worker.deliver(message), worker.deliver(message)] == ["SUCCESS", "IGNORED"]
    assert (outcomes(), Note.texts(), Run.objects.get().duplicates) == (["succeeded"], ["plain"], 1)
    assert RunSummary.objects.get().last_success


def test_outside_the_schedule_it_is_left_alone(worker):
    tasks.plain.delay("by hand")
    assert (worker.drain(), Note.texts(), Run.objects.count()) == (["SUCCESS"], ["by hand"], 0)


@pytest.mark.parametrize(("failures", "outcome"), [(2, "succeeded"), (3, "failed")])
def test_its_own_retries_are_attempts_of_one_run(worker, failures, outcome):
    fire(retries, args=[failures], after_each=worker.send)
    first = worker.fetch()
    assert [worker.deliver(first), worker.deliver(first)] == ["RETRY", "IGNORED"]
    worker.drain()
    assert (outcomes(), Note.texts()) == ([outcome], ["first", "again", "again"])
    assert [attempt.number for attempt in Attempt.objects.all()] == [1, 2, 3]


def test_a_retry_message_that_is_lost_is_sent_again_as_it_was(worker):
    fire(retries, args=[1], after_each=worker.send)
    worker.deliver(worker.fetch())
    worker.lose_messages()
    worker.register()
    worker.replace_lost_messages()
    worker.drain()
    assert (outcomes(), Note.texts()) == (["succeeded"], ["first", "again"])


def test_autoretry_keeps_its_limit(worker):
    fire(autoretries)
    assert (worker.drain(), outcomes()) == (["RETRY", "FAILURE"], ["failed"])


def test_a_task_that_it_starts_with_its_own_headers_is_not_taken_for_its_run(worker):
    fire(passes_its_headers_on)
    assert (worker.drain(), Note.texts()) == (["SUCCESS", "SUCCESS"], ["child"])


def messages_after_losing_them_all(worker, broker):
    sent = broker.llen("celery")
    worker.lose_messages()
    worker.register()
    worker.replace_lost_messages(after=100, backstop=True)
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
