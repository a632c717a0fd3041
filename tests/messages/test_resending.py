"""The owner replaces the messages that were lost, and only those."""

from datetime import timedelta
from itertools import count

import pytest
from kombu import Producer

from teei.jobs.compat import publishing
from teei.jobs.models import Node, Origin, Ticket
from tests.club.models import Note
from tests.club.tasks import keyed, plain
from tests.support import driver


@pytest.fixture
def thirty_queued(worker):
    worker.register()
    for number in range(30):
        keyed.enqueue(number)


def hide_behind_other_traffic(broker):
    broker.lpush("celery", *["someone else's message"] * 100)


def test_only_a_resend_brings_back_what_the_broker_lost(thirty_queued, worker):
    worker.lose_messages()
    assert (worker.drain(), Note.objects.count()) == ([], 0)
    assert worker.replace_lost_messages() == 30
    assert (worker.drain(), Note.objects.count()) == (["SUCCESS"] * 30, 30)


@pytest.mark.parametrize(("measured", "copies"), [(True, 0), (False, 255)])
def test_a_slow_queue_gets_no_copies_unless_its_length_is_ignored(
    thirty_queued, worker, remove_guard, measured, copies
):
    if not measured:
        remove_guard("queue length")
    sent = 0
    for _ in range(10):
        sent += worker.replace_lost_messages(3600, backstop=measured)
        worker.deliver(worker.fetch())
    assert sent == copies


def test_measuring_a_queue_opens_no_connection(thirty_queued, worker, broker):
    worker.replace_lost_messages()
    before = broker.info()["total_connections_received"]
    worker.replace_lost_messages()
    assert broker.info()["total_connections_received"] == before


def test_a_queue_that_nobody_consumes_gets_no_copies_in_a_day(thirty_queued, worker, broker):
    Node.objects.all().delete()
    for _ in range(24):
        worker.replace_lost_messages(3600, backstop=True)
    assert broker.llen("celery") == 30


def test_a_queue_that_nobody_consumes_gets_its_message_back_to_scale_up_on(worker, broker):
    keyed.enqueue("a")
    worker.lose_messages()
    assert (worker.replace_lost_messages(), broker.llen("celery")) == (1, 1)


@pytest.mark.parametrize(("reported", "copies"), [(True, 0), (False, 8)])
def test_what_a_busy_worker_has_prefetched_is_copied_only_if_it_does_not_say_so(
    thirty_queued, worker, reported, copies
):
    fetched = [worker.fetch() for _ in range(8)]
    worker.register(holds=fetched if reported else ())
    assert [worker.replace_lost_messages(3600, backstop=True) for _ in range(3)] == [copies, 0, 0]


def test_a_suspect_is_not_copied_until_each_worker_has_reported_again(thirty_queued, worker):
    message = worker.fetch()
    worker.age_messages(10)
    watching = driver.watch_for_losses()
    Node.objects.update(last_seen=driver.now() - timedelta(seconds=3))
    assert [watching.look(driver.now()) for _ in range(3)] == [0, 0, 0]
    worker.register(holds=[message])
    assert driver.replace_lost_messages(watching=watching) == 0


def test_what_a_silent_worker_had_fetched_is_replaced_behind_any_traffic(thirty_queued, worker, broker):
    worker.register(holds=[worker.fetch() for _ in range(8)])
    hide_behind_other_traffic(broker)
    assert worker.replace_lost_messages(20) == 0
    Node.objects.update(name="dead", last_seen=driver.now() - timedelta(seconds=9))
    worker.register()
    assert worker.replace_lost_messages(0) == 8


@pytest.mark.parametrize(("guarded", "at_once"), [(True, 8), (False, 5)])
def test_what_a_dead_worker_had_fetched_is_replaced_at_the_first_look_even_if_it_never_said_so(
    thirty_queued, worker, remove_guard, guarded, at_once
):
    if not guarded:
        remove_guard("haste after a death")
    fetched = [worker.fetch() for _ in range(10)]
    worker.age_messages(1.5)
    worker.register(holds=fetched[:5])
    Node.objects.update(name="dead", stopped=True, died_at=driver.now())
    worker.register(holds=fetched[8:])
    driver.look_for_losses(at=Node.objects.get(name="dead").died_at)
    assert Ticket.objects.filter(sent_at=None).count() == at_once


def test_what_the_broker_lost_with_its_data_is_replaced_behind_any_traffic(thirty_queued, worker, broker):
    watching = driver.watch_for_losses()
    worker.lose_messages()
    hide_behind_other_traffic(broker)
    assert worker.replace_lost_messages(2) == 0  # The control: an owner that never saw the broker with its data.
    broker.delete("teei.mark")
    assert worker.replace_lost_messages(0, watching=watching) == 30


@pytest.mark.parametrize(("priority", "copies"), [(None, 1), (9, 0)])
def test_a_message_that_workers_have_read_past_is_replaced_unless_its_priority_holds_it_back(
    worker, broker, priority, copies
):
    keyed.apply_async(["a"], priority=priority)
    hide_behind_other_traffic(broker)
    worker.register(reached={"celery": driver.now().timestamp()})
    assert worker.replace_lost_messages() == copies


def test_a_loss_that_other_traffic_hides_is_made_good_a_few_at_a_time(thirty_queued, worker, broker):
    worker.lose_messages()
    hide_behind_other_traffic(broker)
    assert worker.replace_lost_messages(31) == 0
    assert [worker.replace_lost_messages(0, backstop=True) for _ in range(4)] == [10, 10, 10, 0]


@pytest.mark.parametrize(("dies_after", "marked"), [(0, 1), (2, 3)])
def test_a_broker_that_dies_while_sending_leaves_at_most_one_run_in_doubt(
    worker, redis_server, monkeypatch, dies_after, marked
):
    """A plain task's run that is in doubt stays marked as sent: its worker may not be ours, and would run both."""
    driver.store(plain, 5, Origin.MANUAL)
    kill_redis_at(dies_after, redis_server, monkeypatch)
    with pytest.raises(driver.BrokerDown):
        worker.send()
    assert Ticket.objects.exclude(sent_at=None).count() == marked


@pytest.mark.skipif(not publishing.BATCHES.applies, reason="Older Kombu sends each message alone.")
def test_a_broker_that_dies_deep_in_a_burst_leaves_one_batch_in_doubt_and_each_task_runs_once(
    worker, redis_server, monkeypatch
):
    driver.store(plain, 110, Origin.MANUAL)
    kill_redis_at(60, redis_server, monkeypatch)
    with pytest.raises(driver.BrokerDown):
        worker.send()
    assert Ticket.objects.exclude(sent_at=None).count() == 100

    redis_server.start()
    worker.reconnect()
    worker.register()
    assert worker.replace_lost_messages() == 100
    assert worker.run_due() == ["succeeded"] * 110


def test_a_broker_that_dies_while_sending_leaves_no_job_in_doubt(worker, redis_server, monkeypatch):
    driver.store(keyed, 3)
    driver.store(plain, 2, Origin.MANUAL)
    kill_redis_at(1, redis_server, monkeypatch)
    with pytest.raises(driver.BrokerDown):
        worker.send()
    assert not Ticket.objects.exclude(sent_at=None).exists()


def kill_redis_at(message, redis_server, monkeypatch):
    driver.connect_to_broker()
    sent, publish = count(), Producer.publish

    def kill_in_time(*args, **kwargs):
        if next(sent) == message:
            redis_server.kill()
        return publish(*args, **kwargs)

    monkeypatch.setattr(Producer, "publish", kill_in_time)
