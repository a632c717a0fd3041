"""A worker writes no receipt to Redis for a job's message, yet gives back what it has fetched when it stops."""

import os
import signal
from contextlib import suppress

import kombu
import pytest

from teei.jobs.compat.receipts import Receipts
from teei.jobs.delivery.messages import is_replaceable
from tests.club.models import Note
from tests.club.tasks import keyed, plain
from tests.faults import tasks
from tests.faults.evidence import outcomes
from tests.support.waiting import until


@pytest.mark.parametrize(("without", "given_back"), [([], 3), (["giving back"], 1)])
def test_a_stopping_worker_gives_back_what_it_had_fetched(cluster, worker, broker, gate, without, given_back):
    stopping = cluster.worker(concurrency=1, WITHOUT=without)
    tasks.idle.enqueue(gate.path)
    gate.reached()
    handles = [keyed.enqueue("a"), keyed.enqueue("b")]
    plain.delay()
    until(lambda: stopping.output.count("] received") == 4)
    assert broker.hlen("unacked") == 1, "Only the plain task has a receipt."

    os.kill(stopping.pid, signal.SIGTERM)
    until(lambda: "Warm shutdown" in stopping.output)
    gate.open()
    until(lambda: not stopping.pid)
    assert (broker.llen("celery"), broker.hlen("unacked")) == (given_back, 0)
    worker.drain()
    assert len(Note.texts()) == given_back
    assert without or outcomes(handles) == ["succeeded"] * 2


@pytest.mark.versions
@pytest.mark.parametrize(("guarded", "given_back"), [(True, 2), (False, 1)])
def test_a_task_that_ends_at_the_last_moment_strands_no_other(worker, broker, redis_server, guarded, given_back):
    """Under gevent, a task can end after Kombu has tidied its list of messages, and before it walks the list."""
    for key in "abc":
        keyed.enqueue(key)
    with kombu.Connection(redis_server.url) as connection:
        channel = connection.default_channel
        Receipts.take_over(channel.qos, is_replaceable)
        messages = [channel.basic_get("celery") for _ in range(3)]
        messages[0].ack()
        with suppress(RuntimeError):
            (channel.qos if guarded else super(Receipts, channel.qos)).restore_unacked()
        assert broker.llen("celery") == given_back
