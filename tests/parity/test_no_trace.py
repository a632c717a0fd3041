"""A message that does nothing, as Celery's own consumer handles it: unseen by the project, and free of charge."""

import threading
from base64 import b64decode
from contextlib import ExitStack
from copy import deepcopy
from datetime import timedelta
from unittest import mock
from uuid import uuid4

import pytest
from celery import current_app, shared_task, signals
from celery.concurrency.solo import TaskPool
from celery.worker import state
from celery.worker.consumer import Consumer
from kombu.transport.virtual import Message

from teei.jobs import db, operations
from teei.jobs.compat import strategies
from teei.jobs.models import Pause, Run
from teei.jobs.worker.celery import screen
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import fire
from tests.support import driver
from tests.support.unguarded import REMOVALS, replaced

pytestmark = pytest.mark.versions

REMOVALS["screening"] = replaced("worker.celery.screen.Screen.__call__", lambda *_: True)
REMOVALS["refunds"] = replaced("compat.strategies.Refunds._give_back", lambda *_: None)


@shared_task(rate_limit="1/h")
def hourly():
    Note.write("ran")


class MainProcess:
    """Celery's consumer and solo pool. What it has fetched waits until `work`."""

    def __init__(self, events=False):
        app, self.fetched = current_app._get_current_object(), []
        # The signal would make this process a pool's child for good, and a later test's time limit would kill it.
        with mock.patch.object(signals.worker_process_init, "send"):
            self.pool, self.events = TaskPool(app=app), mock.Mock(enabled=events, groups=set())
        self.consumer = Consumer(
            self.fetched.append, app=app, pool=self.pool, timer=mock.Mock(), controller=mock.Mock(state=state)
        )
        self.consumer.event_dispatcher, self.consumer.qos = self.events, mock.Mock()
        self.consumer.update_strategies()
        self._handle = self.consumer.create_task_handler()

    def fetch(self, *messages):
        for message in messages:
            channel = mock.Mock(no_ack_consumers=set(), decode_body=lambda body, _: b64decode(body))
            self._handle(Message(deepcopy(message), channel))

    def work(self):
        while self.fetched:
            self.fetched.pop(0).execute_using_pool(self.pool)
            self.consumer.perform_pending_operations()


@pytest.fixture
def heard(worker):
    heard = []

    def hear(signal, **_):
        heard.append(signal.name)

    with ExitStack() as stack:
        for signal in (signals.task_received, signals.task_prerun, signals.task_revoked):
            signal.connect(hear)
            stack.callback(signal.disconnect, hear)
        yield heard


@pytest.fixture(autouse=True)
def _own_thread(worker, monkeypatch):
    monkeypatch.setattr(screen, "asker", asker := screen.Asker())
    monkeypatch.setattr(screen, "PATIENCE", 60)
    yield
    monkeypatch.setattr(screen, "PATIENCE", 60)
    asker.is_needless(db.disconnect)


def message_of(worker, task=tasks.plain):
    fire(task, after_each=worker.send)
    return worker.fetch()


def expired(message):
    return {**message, "headers": {**message["headers"], "expires": (driver.now() - timedelta(hours=1)).isoformat()}}


ENDS = {
    "it has run": lambda worker, message: worker.deliver(message),
    "it is running": lambda worker, message: driver.start(Run.objects.get().pk, tasks.plain),
    "it was cancelled": lambda worker, message: operations.cancel(Run.objects.get().pk, who="test"),
    "it is paused": lambda worker, message: Pause.objects.create(group="default", since=driver.now()),
}


@pytest.mark.parametrize(("guarded", "trace"), [(True, []), (False, ["task_received"])])
@pytest.mark.parametrize("end", ENDS)
def test_it_reaches_no_signal_and_sends_no_event(worker, heard, remove_guard, end, guarded, trace):
    if not guarded:
        remove_guard("screening")
    ENDS[end](worker, message := message_of(worker))
    heard.clear()
    main = MainProcess(events=True)
    main.fetch(message)
    main.work()
    assert (heard, main.events.send.called) == (trace, not guarded)


def test_of_two_messages_that_a_busy_worker_fetches_the_project_sees_one(worker, heard):
    message, main = message_of(worker), MainProcess()
    main.fetch(message, message)
    main.work()
    assert (heard, Run.objects.get().duplicates) == (["task_received", "task_prerun"], 1)


def test_a_run_whose_message_came_during_a_pause_gets_another(worker, heard):
    message, main = message_of(worker), MainProcess()
    ENDS["it is paused"](worker, message)
    main.fetch(message)
    Pause.objects.all().delete()
    worker.send()
    main.fetch(worker.fetch())
    main.work()
    assert (heard, Note.texts()) == (["task_received", "task_prerun"], ["plain"])


def test_a_retry_that_arrives_before_its_attempt_has_ended_is_let_through(worker, heard):
    message, main = message_of(worker), MainProcess()
    ENDS["it is running"](worker, message)
    main.fetch({**message, "headers": {**message["headers"], "retries": 1}})
    assert heard == ["task_received"]


@pytest.mark.parametrize(("has_run", "trace"), [(True, []), (False, ["task_revoked"])])
def test_an_expired_message_is_announced_unless_its_task_has_run(worker, heard, has_run, trace):
    message = message_of(worker)
    if has_run:
        worker.deliver(message)
    heard.clear()
    MainProcess().fetch(expired(message))
    assert heard == trace


def test_a_database_that_hangs_holds_up_one_message_and_drops_none(worker, heard, monkeypatch):
    message, main, answer = message_of(worker), MainProcess(), threading.Event()
    monkeypatch.setattr(screen, "PATIENCE", 0.01)
    monkeypatch.setattr(screen.Screen, "_turn_away", asked := mock.Mock(side_effect=lambda _: answer.wait(60)))
    main.fetch(message, message)
    assert all(thread.daemon for thread in threading.enumerate() if "teei-screen" in thread.name)  # So it can exit.
    answer.set()
    screen.asker._last.result()
    assert (heard, asked.call_count) == (["task_received"] * 2, 1)


@pytest.mark.parametrize("events", [False, True])
def test_a_small_job_costs_no_query_unless_the_project_has_a_receiver(worker, events):
    assert not strategies.project_listens()
    tasks.note.enqueue()
    message, main = worker.fetch(), MainProcess(events)
    message["headers"]["teei_sent"][1] += 3600  # Fresh, however slow this test is.
    main.fetch(message)
    assert (len(main.fetched), screen.asker._last) == (1, None)


@pytest.mark.parametrize(("guarded", "ran"), [(True, ["ran"]), (False, [])])
def test_it_spends_none_of_a_rate_limit(worker, remove_guard, guarded, ran):
    if not guarded:
        remove_guard("refunds")
    message, main = message_of(worker, hourly), MainProcess()
    stale = {**message, "headers": {**message["headers"], "teei_run": str(uuid4())}}
    by_hand = {**message, "headers": {"task": hourly.name, "id": str(uuid4())}}
    main.fetch(stale, stale, message, by_hand)
    main.work()
    assert Note.texts() == ran  # The last still waits for its hour.
