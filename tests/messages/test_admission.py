"""A backlog stays in the database, and each queue holds only what its workers need next."""

from collections import Counter
from datetime import timedelta

import pytest
from celery import current_app
from django.db import transaction
from django.db.models import F
from django_celery_beat.models import PeriodicTask

from teei.jobs import operations
from teei.jobs.models import Ticket
from tests.club.tasks import every_slot, keyed, note
from tests.jobs.examples import fire, reminder
from tests.support import driver

ROWS_READ = """
SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int AS rows FROM pg_class WHERE relname LIKE 'teei%%'
"""


def queued(worker):
    return [message["headers"]["task"] for message in iter(worker.fetch, None)]


@pytest.mark.parametrize(("guarded", "sent"), [(True, 8), (False, 100)])
def test_a_queue_holds_no_more_of_a_backlog_than_its_workers_prefetch(worker, remove_guard, guarded, sent):
    if not guarded:
        remove_guard("windows")
    worker.register(prefetch=8)
    driver.store(note, 100)
    worker.send()
    assert Ticket.objects.exclude(sent_at=None).count() == len(queued(worker)) == sent


def test_each_run_that_starts_makes_room_for_the_oldest_that_waits(worker):
    worker.register(prefetch=2)
    handles = [keyed.enqueue(number) for number in range(5)]
    assert [driver.state(handle.id) for handle in handles] == ["sent", "sent", "ready", "ready", "ready"]
    worker.run_next()
    worker.send()
    assert [driver.state(handle.id) for handle in handles] == [None, "sent", "sent", "ready", "ready"]


def test_jobs_take_turns_however_long_one_has_waited(worker):
    worker.register(prefetch=8)
    driver.store(note, 100)
    driver.store(keyed, 100)
    worker.send()
    order = queued(worker)
    assert order == order[:2] * 4
    assert set(order) == {note.name, keyed.name}


def test_a_slot_and_another_job_do_not_wait_for_room_that_a_backlog_has_taken(worker):
    worker.register(prefetch=8)
    driver.store(note, 100)
    worker.send()
    keyed.enqueue("a")
    fire(note)
    worker.send()
    assert queued(worker) == [*[note.name] * 8, keyed.name, note.name]
    assert Ticket.objects.get(origin="schedule").sends == 1


@pytest.mark.parametrize(
    ("pace", "windows"),
    [
        ({note: 100}, {note: 100, keyed: 0}),
        ({note: 100, keyed: 100}, {note: 100, keyed: 100}),
        ({note: 140, keyed: 60}, {note: 100, keyed: 100}),
        ({note: 198, keyed: 2}, {note: 196, keyed: 4}),
    ],
    ids=["a second's work", "equal", "shared equally", "at most doubled"],
)
def test_a_jobs_window_follows_what_workers_took_in_the_last_second(worker, pace, windows):
    worker.register(prefetch=8, pace={"celery": {task.name: taken for task, taken in pace.items()}})
    driver.store(note, 250)
    driver.store(keyed, 250)
    worker.send()
    assert Counter(queued(worker)) == {task.name: window + 4 for task, window in windows.items()}


def test_no_pace_puts_more_than_a_few_thousand_in_a_queue():
    assert driver.windows({"a": 1_000_000, "b": 1_000_000, "c": 5}) == {"a": 1495, "b": 1495, "c": 10}


def test_a_queue_with_no_worker_gets_a_few_messages_to_scale_up_on(worker, broker):
    worker.register(queues=["elsewhere"])
    driver.store(note, 100)
    assert (worker.send(), worker.send(), broker.llen("celery")) == (16, 0, 16)


def test_messages_that_workers_have_read_past_stop_taking_room(worker):
    worker.register(prefetch=8)
    driver.store(note, 100)
    worker.send()
    worker.age_messages(10)
    assert worker.send() == 0
    worker.register(prefetch=8, reached={"celery": driver.now().timestamp()})
    assert worker.send() == 8


def test_a_parked_run_that_release_1_started_and_must_retry_does_not_stop_its_line(worker):
    """Release 1 sends and claims a run without waking it, and its retry is due after the runs that wait for it."""
    fire(every_slot, minutes=3)
    first = Ticket.objects.filter(pk=Ticket.objects.earliest("due_at").pk)
    first.update(parked=True, fence=2, attempt=2, started_at=driver.now(), due_at=driver.now())
    assert worker.run_due() == ["succeeded"] * 3


def ready(worker):
    driver.store(note, 1)


def paused_with_their_group(worker):
    driver.store(reminder, 1)
    operations.pause(group="reminders", who="test")


def paused_with_their_task(worker):
    fire(every_slot)
    Ticket.objects.update(exclusive=False, urgent=False)
    operations.pause(PeriodicTask.objects.get(), who="test")


def behind_a_run_that_is_under_way(worker):
    fire(every_slot, minutes=2)
    assert driver.start(Ticket.objects.earliest("due_at").pk, every_slot)
    Ticket.objects.update(parked=False)


def rows_read_to_send(worker, task, waiting):
    """For four runs of another job, once admission has had one look at those that wait."""
    driver.multiply(task, waiting)
    for _ in range(1 + waiting // 1000):
        worker.send()
    driver.sql("VACUUM teei_jobs_ticket")
    driver.store(keyed, 4)
    with transaction.atomic():
        before = driver.sql(ROWS_READ)[0]["rows"]
        assert worker.send() == 4
        rows = driver.sql(ROWS_READ)[0]["rows"] - before
    Ticket.objects.filter(job=keyed.name).delete()
    return rows


@pytest.mark.parametrize(
    ("waiting", "guard"),
    [
        (ready, None),
        (paused_with_their_group, None),
        (paused_with_their_task, None),
        (behind_a_run_that_is_under_way, None),
        (ready, "streams"),
        (behind_a_run_that_is_under_way, "parking"),
    ],
)
def test_admission_costs_what_it_sends_and_not_what_waits(worker, remove_guard, waiting, guard):
    if guard:
        remove_guard(guard)
    waiting(worker)
    driver.sql("ANALYZE teei_jobs_ticket")  # The planner's statistics are from before the backlog.
    Ticket.objects.update(due_at=F("due_at") - timedelta(minutes=1))
    task = current_app.tasks[Ticket.objects.latest("due_at").job]
    few, many = (rows_read_to_send(worker, task, count) for count in (100, 5_000 if guard else 50_000))
    assert (many < 2 * few) == (not guard), (few, many)


def test_an_enqueue_looks_at_no_other_queue_of_its_job(worker):
    """A job may have a queue for each of a thousand tenants."""
    driver.store(note, 1)
    Ticket.objects.update(queue="other")
    note.enqueue()
    assert dict(Ticket.objects.values_list("queue", "sends")) == {"other": 0, "celery": 1}
