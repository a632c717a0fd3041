"""A project's routers, base classes and publish signals see each run once, as they see a task under stock Celery."""

import json
import threading
from base64 import b64decode
from collections import Counter
from datetime import timedelta

import pytest
from celery import Task, current_app, shared_task, signals, states
from celery.result import EagerResult
from celery.schedules import crontab
from django.db import transaction
from django_celery_beat.models import PeriodicTask

from teei.jobs import job
from teei.jobs.models import Run, Ticket
from tests.club.models import Note
from tests.club.tasks import keyed, note, plain
from tests.jobs.examples import fire, minute, outcomes
from tests.support import driver
from tests.support.engine import SimulatedBeat, entry
from tests.support.waiting import until

ONCE_EACH = {"base class": 1, "router": 1, "before": 1, "after": 1}

heard = Counter()
locks = set()


class Counting(Task):
    def apply_async(self, *args, **options):
        heard["base class"] += 1
        return super().apply_async(*args, **options)


class Locking(Task):
    """In the manner of celery-once."""

    def apply_async(self, *args, **options):
        if self.name in locks:
            return EagerResult(None, None, states.REJECTED)
        locks.add(self.name)
        return super().apply_async(*args, **options)

    def after_return(self, *_):
        locks.discard(self.name)


class Refusing(Task):
    def apply_async(self, *args, **options):
        return None


class Deferring(Task):
    def apply_async(self, *args, **options):
        send = super().apply_async
        transaction.on_commit(lambda: send(*args, **options))


class Shouting(Task):
    def apply_async(self, args=None, kwargs=None, **options):
        return super().apply_async([text.upper() for text in args], kwargs, **options)


class Adding(Task):
    def apply_async(self, args=None, kwargs=None, **options):
        kwargs["text"] = "added"
        return super().apply_async(args, kwargs, **options)


def write(run, text="ran"):
    Note.write(text)


def job_and_task(base):
    name = f"hooks.{base.__name__.lower()}"
    return job(write, name=f"{name}_job", base=base), shared_task(name=f"{name}_task", base=base)(plain.run)


locking, deferring, shouting = job_and_task(Locking), job_and_task(Deferring), job_and_task(Shouting)
refusing, adding = job_and_task(Refusing), job_and_task(Adding)


@job(base=Counting, backoff=0)
def counted(run):
    if run.attempt == 1:
        raise RuntimeError
    Note.write(counted.request.get("trace"))


def counting_router(*_, **__):
    heard["router"] += 1


@pytest.fixture(autouse=True)
def _forget():
    heard.clear()
    locks.clear()


@pytest.fixture
def listening(configure):
    def before(headers, **_):
        heard["before"] += 1
        headers["trace"] = f"trace {heard['before']}"

    def after(**_):
        heard["after"] += 1

    configure(task_routes=[counting_router])
    signals.before_task_publish.connect(before)
    signals.after_task_publish.connect(after)
    yield
    signals.before_task_publish.disconnect(before)
    signals.after_task_publish.disconnect(after)


def lose_a_message_and_fail_once(worker):
    worker.send()
    worker.lose_messages()
    assert worker.replace_lost_messages() == 1
    assert worker.run_due() == ["failed", "succeeded"]


def test_the_hooks_of_an_enqueued_run_run_once_and_in_the_caller(worker, listening):
    with transaction.atomic():
        counted.enqueue()
        assert heard == ONCE_EACH
    lose_a_message_and_fail_once(worker)
    assert (heard, Note.texts()) == (ONCE_EACH, ["trace 1"])


@pytest.mark.parametrize(("guarded", "times"), [(True, 1), (False, 3)])
def test_the_hooks_of_a_slot_run_once_whatever_copies_and_retries_follow(
    worker, listening, remove_guard, guarded, times
):
    if not guarded:
        remove_guard("remembering the hooks")
    fire(counted)
    assert not heard
    lose_a_message_and_fail_once(worker)
    assert (heard, Note.texts()) == (dict.fromkeys(ONCE_EACH, times), [f"trace {times}"])


@pytest.mark.parametrize(("guarded", "times"), [(True, 1), (False, 2)])
def test_a_repeated_key_reaches_no_hook(worker, listening, remove_guard, guarded, times):
    if not guarded:
        remove_guard("looking a key up first")
    first, second = (counted.using(key="k").enqueue() for _ in range(2))
    assert (second.id, second.created) == (first.id, False)
    assert heard == dict.fromkeys(ONCE_EACH, times)


def test_a_repeated_key_does_not_reach_a_router_that_is_the_only_hook(worker, configure, monkeypatch):
    ours = [each for each in signals.before_task_publish.receivers if "notice_publish" in repr(each)]
    monkeypatch.setattr(signals.before_task_publish, "receivers", ours)
    monkeypatch.setattr(signals.after_task_publish, "receivers", [])
    configure(task_routes=[counting_router])
    assert [keyed.using(key="k").enqueue("a").created for _ in range(2)] == [True, False]
    assert heard == {"router": 1}


def test_an_enqueue_that_the_base_class_declines_is_a_recorded_skip(worker):
    first, second = locking[0].enqueue(), locking[0].enqueue()
    assert worker.run_due() == ["succeeded"]
    assert (first.outcome, second.outcome, Run.objects.get(pk=second.id).skip) == ("succeeded", "skipped", "declined")
    assert not locks


def test_a_declined_enqueue_leaves_its_key_free(worker):
    locking[0].enqueue()
    declined = locking[0].using(key="k").enqueue()
    worker.run_due()
    again = locking[0].using(key="k").enqueue()
    worker.run_due()
    assert (declined.outcome, again.outcome) == ("skipped", "succeeded")


@pytest.mark.parametrize("task", [*locking, *refusing])
def test_a_slot_that_the_base_class_declines_is_a_recorded_skip(worker, task):
    locks.add(task.name)
    fire(task)
    assert (worker.drain(), outcomes()) == ([], ["declined"])


def test_a_base_class_that_waits_for_the_commit_sends_one_message_or_none(worker, broker):
    with pytest.raises(RuntimeError), transaction.atomic():
        deferring[0].delay("rolled back")
        raise RuntimeError
    with transaction.atomic():
        deferring[0].delay("committed")
        assert broker.llen("celery") == 0
    assert (worker.drain(), Note.texts(), Run.objects.count()) == (["SUCCESS"], ["committed"], 1)


@pytest.mark.parametrize("task", deferring)
def test_a_slot_whose_base_class_waits_for_a_commit_gets_one_message(worker, task):
    fire(task)
    assert (worker.drain(), outcomes()) == (["SUCCESS"], ["succeeded"])


@pytest.mark.parametrize(
    "start",
    [lambda: shouting[0].delay("hi"), lambda: fire(shouting[0], args=["hi"]), lambda: fire(shouting[1], args=["hi"])],
    ids=["enqueued", "slot", "plain slot"],
)
def test_arguments_that_the_base_class_changed_reach_the_task_even_in_a_copy(worker, start):
    worker.register()
    start()
    worker.send()
    worker.lose_messages()
    assert worker.replace_lost_messages() == 1
    assert (worker.run_due(), Note.texts()) == (["succeeded"], ["HI"])


@pytest.mark.parametrize("start", [adding[0].delay, lambda: fire(adding[1])], ids=["enqueued", "plain slot"])
def test_arguments_that_the_base_class_changed_in_place_reach_the_task(worker, start):
    start()
    assert (worker.run_due(), Note.texts()) == (["succeeded"], ["added"])


@pytest.mark.parametrize("task", locking)
def test_a_task_that_locks_when_sent_goes_on_after_its_worker_was_busy(worker, task):
    worker.register()
    beat = fire(task, minutes=4, after_each=worker.send)
    assert worker.drain() == ["SUCCESS"]
    beat.run_through(minute(5), minute(6), after_each=worker.drain)
    assert (outcomes(), locks) == (["superseded", *["succeeded"] * 3], set())


def disable_and_enable(beat, now):
    for enabled in (False, True):
        PeriodicTask.objects.update(enabled=enabled)
        beat.tick(now + timedelta(seconds=10 + 10 * enabled))


def change_the_arguments(beat, now):
    PeriodicTask.objects.update(args='["edited"]')
    beat.tick(now + timedelta(hours=1))


def pass_max_late(beat, now):
    beat.tick(now + timedelta(minutes=30))


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("skip", [disable_and_enable, change_the_arguments, pass_max_late])
@pytest.mark.parametrize("task", locking, ids=["job", "plain"])
def test_a_slot_that_holds_its_base_classs_lock_is_not_skipped(worker, settings, remove_guard, task, skip, guarded):
    settings.JOBS_TASKS = {task.name: {"max_late": 600}} if skip is pass_max_late else {}
    if not guarded:
        remove_guard("sparing a lock's holder")
    worker.register()
    now = driver.now()
    beat = SimulatedBeat({"p": entry(timedelta(hours=1), task)}).tick(now - timedelta(hours=1)).tick(now)
    worker.send()
    first = Run.objects.get()
    assert locks == {task.name}

    skip(beat, now)
    worker.drain()
    assert Run.objects.filter(pk=first.pk, outcome="succeeded").exists() == guarded
    assert locks == (set() if guarded else {task.name})


def test_two_runs_to_which_the_hooks_added_the_same_have_the_same_context(worker):
    first, second = (Run.objects.get(pk=note.enqueue().id).context for _ in range(2))
    assert first == second


def test_a_slow_hook_holds_up_only_its_own_job_which_then_gets_one_message(worker, broker, configure):
    answered = threading.Event()

    def router(name, *_, **__):
        if name == plain.name:
            answered.wait(60)

    configure(task_routes=[router])
    SimulatedBeat({"slow": entry(crontab(), plain), "quick": entry(crontab(), note)}).tick(minute(0)).tick(minute(1))
    slow = Ticket.objects.filter(job=plain.name)
    with driver.dispatching():
        try:
            until(lambda: "has not answered" in slow.get().send_error)
            assert worker.deliver(until(worker.fetch)) == "SUCCESS"
        finally:
            answered.set()
        message = until(worker.fetch)
    assert slow.values_list("send_error", "sends").get() == ("", 1)
    assert (worker.deliver(message), outcomes()) == ("SUCCESS", ["succeeded"] * 2)


@pytest.mark.parametrize("start", [note.enqueue, lambda: fire(plain)], ids=["enqueued", "plain slot"])
@pytest.mark.parametrize("wanted", [True, False])
def test_a_message_is_announced_by_one_task_sent_event_if_the_project_wants_it(
    worker, broker, configure, start, wanted
):
    configure(task_send_sent_event=wanted)
    with broker.pubsub(ignore_subscribe_messages=True) as listener:
        listener.psubscribe("*celeryev*")
        until(broker.pubsub_numpat)
        start()
        worker.send()
        broker.publish("celeryev", "the end")
        events = []
        while (data := until(listener.get_message)["data"]) != b"the end":
            events.append(json.loads(b64decode(json.loads(data)["body"])))
    run = Run.objects.get()
    expected = [("task-sent", str(run.pk), run.job, current_app.conf.task_default_queue)]
    assert [(event["type"], event["uuid"], event["name"], event["queue"]) for event in events] == expected * wanted
