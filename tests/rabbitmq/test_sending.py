"""Our own connection, in this process."""

import signal
from contextlib import contextmanager, nullcontext
from uuid import uuid4

import psutil
import pytest
from celery import current_app

import tests.rabbitmq.tasks  # noqa: F401
from teei.jobs.delivery import losses, messages
from teei.jobs.delivery.broker import broker
from teei.jobs.models import Ticket
from teei.stack import trees
from teei.stack.ports import free_port
from tests.club.tasks import keyed
from tests.support import driver
from tests.support.engine import SimulatedWorker
from tests.support.waiting import until

KINDS = pytest.mark.parametrize("kind", ["classic", "quorum"])


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr("teei.jobs.delivery.broker.REST", 0)


def enqueue(queue, **options):
    return keyed.apply_async(["key"], queue=queue, **options)


def send_error(handle):
    return Ticket.objects.get(pk=handle.id).send_error


def fetch(channel, queue):
    return channel.basic_get(queue, no_ack=True).headers["teei_run"]


def is_up():
    try:
        driver.connect_to_broker()
    except driver.BrokerDown:
        return False
    return True


@contextmanager
def memory_alarm(rabbitmq):
    rabbitmq.control("set_vm_memory_high_watermark", "0")
    try:
        yield
    finally:
        rabbitmq.control("set_vm_memory_high_watermark", "0.6")


@KINDS
def test_depth_counts_what_waits_and_a_missing_queue_is_empty(rabbitmq, channel, queue, define, kind):
    define(queue_type=kind)
    for _ in range(3):
        assert broker.depth("missing") == 0
        enqueue(queue)
    assert broker.depth(queue) == 3
    channel.basic_get(queue)
    assert broker.depth(queue) == 2


@KINDS
def test_only_a_message_that_has_left_its_queue_is_copied(rabbitmq, channel, queue, define, kind):
    define(queue_type=kind)
    worker = SimulatedWorker(None)
    worker.register([queue])
    lost, *waiting = (str(enqueue(queue).id) for _ in range(3))
    assert worker.replace_lost_messages() == 0
    assert fetch(channel, queue) == lost
    assert worker.replace_lost_messages() == 1
    assert [fetch(channel, queue) for _ in range(3)] == [*waiting, lost]


@pytest.mark.parametrize("arguments", [{"max_priority": 9}, {"queue_type": "quorum"}], ids=["classic", "quorum"])
def test_a_priority_goes_first_and_what_it_passed_is_not_copied(rabbitmq, channel, queue, define, arguments):
    define(**arguments)
    worker = SimulatedWorker(None)
    enqueue(queue)
    urgent = str(enqueue(queue, priority=9).id)
    assert fetch(channel, queue) == urgent
    worker.register([queue], holds=[{"headers": {"teei_run": urgent}}])
    assert worker.replace_lost_messages() == 0


@pytest.mark.parametrize("guarded", [True, False])
def test_a_message_that_a_full_queue_rejects_is_reported_and_sent_later(
    rabbitmq, channel, queue, define, remove_guard, guarded
):
    if not guarded:
        remove_guard("confirms")
    define(max_length=1, overflow="reject-publish")
    _, rejected = enqueue(queue), enqueue(queue)
    assert ("may be full" in send_error(rejected)) == guarded
    if guarded:
        fetch(channel, queue)
        driver.try_unsendable_again()
        assert fetch(channel, queue) == str(rejected.id)


def test_a_queue_that_exists_with_other_arguments_stops_only_its_own_runs(rabbitmq, channel, queue):
    channel.queue_declare(queue, durable=True, auto_delete=False, arguments={"x-queue-type": "quorum"})
    enqueue(f"{queue}-other")
    refused, other = enqueue(queue), enqueue(f"{queue}-other")
    assert "inequivalent arg" in send_error(refused)
    assert (driver.state(other.id), broker.depth(f"{queue}-other"), broker.outage.error) == ("sent", 2, "")


def test_an_event_that_nobody_listens_to_is_no_failure(rabbitmq, queue, monkeypatch):
    usual = messages.defaults(current_app.amqp)
    monkeypatch.setattr(messages, "defaults", lambda _: usual._replace(announces=True))
    assert [send_error(enqueue(queue)) for _ in range(2)] == ["", ""]
    assert (broker.depth(queue), broker.outage.error) == (2, "")


def test_a_header_that_amqp_cannot_carry_stops_only_its_own_run(rabbitmq, queue):
    refused, _ = enqueue(queue, headers={"id of": uuid4()}), enqueue(queue)
    assert "not handled by amqp" in send_error(refused)
    assert (broker.depth(queue), broker.outage.error) == (1, "")


@pytest.mark.parametrize("guarded", [True, False])
def test_a_queue_that_was_deleted_is_made_again(rabbitmq, channel, queue, remove_guard, guarded):
    if not guarded:
        remove_guard("returns")
    enqueue(queue)
    channel.queue_delete(queue)
    enqueue(queue)
    assert broker.depth(queue) == guarded


@pytest.mark.parametrize("guarded", [True, False])
def test_a_quorum_queue_that_confirms_nothing_holds_up_the_others_once(rabbitmq, queue, define, remove_guard, guarded):
    if not guarded:
        remove_guard("shunning")
    define(queue_type="quorum")
    enqueue(queue)
    rabbitmq.control("eval", f"sys:suspend('%2F_{queue}').")  # Its Erlang process.
    try:
        stuck = enqueue(queue)
        assert driver.state(stuck.id) == "ready"
        with nullcontext() if guarded else pytest.raises(driver.BrokerDown):
            driver.send_ready()
        assert ("needs most of its nodes" in send_error(stuck)) == guarded
        assert driver.state(enqueue(f"{queue}-other").id) == "sent"
    finally:
        rabbitmq.control("eval", f"sys:resume('%2F_{queue}').")


def test_what_rabbitmq_lost_with_its_data_is_replaced_at_once(rabbitmq, channel, queue):
    worker, watching = SimulatedWorker(None), driver.watch_for_losses()
    enqueue(queue)
    assert worker.replace_lost_messages(after=1.5, watching=watching) == 0
    channel.exchange_delete(losses.MARK)
    assert worker.replace_lost_messages(after=0, watching=watching) == 1


def test_a_user_who_may_not_leave_the_mark_still_sends(rabbitmq, channel, queue):
    channel.exchange_delete(losses.MARK)
    rabbitmq.control("set_permissions", "teei", "^q", ".*", ".*")
    try:
        assert [broker.keeps(losses.MARK) for _ in range(2)] == [True, True]
        assert (send_error(enqueue(queue)), broker.depth(queue)) == ("", 1)
    finally:
        rabbitmq.control("set_permissions", "teei", ".*", ".*", ".*")


def test_a_frozen_broker_is_given_up_and_the_run_waits(rabbitmq, queue):
    enqueue(queue)
    family = trees.family(rabbitmq.pid)
    trees.send(family, signal.SIGSTOP)
    try:
        until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in family))
        unconfirmed, unconnected = enqueue(queue), enqueue(queue)
        assert [driver.state(handle.id) for handle in (unconfirmed, unconnected)] == ["ready", "ready"]
    finally:
        trees.send(family, signal.SIGCONT)
    assert driver.send_ready() == 2


def test_an_owner_with_nothing_to_send_notices_a_frozen_broker(rabbitmq):
    driver.watch_for_losses()
    family = trees.family(rabbitmq.pid)
    trees.send(family, signal.SIGSTOP)
    try:
        until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in family))
        with pytest.raises(driver.BrokerDown):
            driver.watch_for_losses()
    finally:
        trees.send(family, signal.SIGCONT)


@pytest.mark.parametrize("guarded", [True, False])
def test_a_memory_alarm_is_one_outage_and_leaves_one_message_in_doubt(rabbitmq, queue, remove_guard, guarded):
    if not guarded:
        remove_guard("noticing a block")
    enqueue(queue)
    with memory_alarm(rabbitmq):
        handles = [enqueue(queue) for _ in range(3)]
        assert {driver.state(handle.id) for handle in handles} == {"ready"}
        assert is_up() != guarded
        assert ("memory or disk" in broker.outage.error) == guarded
    until(is_up)
    assert driver.send_ready() == 3
    until(lambda: broker.depth(queue) == 4 + (1 if guarded else 3))


@pytest.mark.parametrize("guarded", [True, False])
def test_a_connection_that_was_closed_while_idle_costs_no_send(rabbitmq, queue, remove_guard, guarded):
    if not guarded:
        remove_guard("noticing a close")
    enqueue(queue)
    rabbitmq.control("close_all_connections", "a test")
    assert driver.state(enqueue(queue).id) == ("sent" if guarded else "ready")


def test_what_was_confirmed_survives_a_restart(rabbitmq, queue, define):
    define(queue_type="quorum")
    for _ in range(5):
        enqueue(queue)
    rabbitmq.stop()
    during = enqueue(queue)
    assert driver.state(during.id) == "ready"
    rabbitmq.start()
    until(lambda: broker.depth(queue) == 5)  # Once the queue has a leader again.
    assert driver.send_ready() == 1
    assert broker.depth(queue) == 6


def test_the_next_node_of_a_cluster_is_tried(rabbitmq, queue, monkeypatch):
    dead = rabbitmq.url.replace(f":{rabbitmq.port}/", f":{free_port()}/")
    monkeypatch.setenv("CELERY_BROKER_URL", f"{dead};{rabbitmq.url}")
    assert driver.state(enqueue(queue).id) == "sent"
