"""Real workers, on a broker that waits 3 s for an acknowledgement."""

import kombu
import pytest

from teei.jobs.compat.versions import Range
from teei.jobs.models import Run
from tests.club.models import Note
from tests.faults.evidence import attempts, effects, outcomes, ready
from tests.faults.tasks import gated
from tests.rabbitmq import tasks
from tests.support.engine import entry
from tests.support.waiting import until

TIMED_OUT = "delivery acknowledgement on channel"
NO_QUORUM = pytest.mark.skipif(Range("celery", "5.5").too_old, reason="Celery has quorum queues since 5.5.")
QUORUM = pytest.param("quorum", marks=NO_QUORUM)


@pytest.fixture
def use(cluster, queue, define):
    def kind_of_queue(kind):
        cluster.settings.update(CELERY_TASK_QUEUES=[define(queue_type=kind)], CELERY_TASK_DEFAULT_QUEUE=queue)

    return kind_of_queue


def timeouts(worker):
    return worker.output.count("Connection to broker lost")


@pytest.mark.parametrize(
    ("kind", "pool"),
    [("classic", "prefork"), pytest.param("quorum", "prefork", marks=NO_QUORUM), ("classic", "threads")],
)
def test_runs_and_prefetched_messages_outlast_the_consumer_timeout(cluster, queue, use, gate, kind, pool):
    use(kind)
    _, worker = ready(cluster.beat(wait=False), cluster.worker("-P", pool, wait=False))
    handles = [gated.apply_async([gate.path], queue=queue) for _ in range(5)]
    worker.wait_for(lambda: timeouts(worker) >= 3)
    gate.open()

    assert outcomes(handles) == ["succeeded"] * 5
    for handle in handles:
        assert (attempts(handle), effects(handle)) == ([(1, "succeeded")], [1])
    assert outcomes([gated.apply_async([gate.path], queue=queue)]) == ["succeeded"]
    assert "consumer_timeout" in worker.output


def test_a_solo_worker_finds_its_channel_closed_after_a_long_run(cluster, rabbitmq, queue, use, gate):
    use("classic")
    worker, logged = cluster.worker("-P", "solo"), len(rabbitmq.log.read_text())
    handles = [gated.apply_async([gate.path], queue=queue) for _ in range(3)]
    until(lambda: TIMED_OUT in rabbitmq.log.read_text()[logged:])
    gate.open()

    assert outcomes(handles) == ["succeeded"] * 3
    worker.wait_for(lambda: timeouts(worker))
    assert outcomes([gated.apply_async([gate.path], queue=queue)]) == ["succeeded"]
    assert [attempts(handle) for handle in handles] == [[(1, "succeeded")]] * 3


def test_the_consumer_timeout_would_end_a_worker(cluster, queue, use, gate):
    use("classic")
    worker = cluster.worker(WITHOUT_ON_RABBITMQ=["outliving RabbitMQ"])
    gated.apply_async([gate.path], queue=queue)
    until(lambda: "Unrecoverable error: PreconditionFailed" in worker.output)
    gate.open()
    until(lambda: not worker.pid)


@pytest.mark.parametrize("guarded", [True, False])
def test_a_worker_that_reconnects_waits_for_its_old_control_queue_to_go(cluster, rabbitmq, queue, use, gate, guarded):
    """The broker may not have noticed yet that the old connection is gone. Here the test plays that connection."""
    use("classic")
    worker = cluster.worker(WITHOUT_ON_RABBITMQ=[] if guarded else ["outliving RabbitMQ"])
    gate.open()
    assert outcomes([gated.apply_async([gate.path], queue=queue)]) == ["succeeded"]
    control_queue = f"{worker.hostname}.celery.pidbox"
    worker.freeze()
    rabbitmq.control("close_all_connections", "a test")
    until(lambda: control_queue not in rabbitmq.control("list_queues", "name"))
    with kombu.Connection(rabbitmq.url) as old:
        old.default_channel.queue_declare(control_queue, exclusive=True)
        worker.thaw()
        until(lambda: "RESOURCE_LOCKED" in worker.output)
    if guarded:
        assert outcomes([gated.apply_async([gate.path], queue=queue)]) == ["succeeded"]
    else:
        until(lambda: not worker.pid)


def test_a_scheduled_plain_task_that_is_redelivered_as_it_runs_is_not_run_again(cluster, use, gate):
    use("classic")
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"plain": entry(3600, tasks.plain_gated, args=[gate.path])}
    _, worker = ready(cluster.beat(wait=False), cluster.worker(wait=False))
    cluster.make_due("plain")
    worker.wait_for(lambda: timeouts(worker) and worker.output.count("] received") >= 2)
    gate.open()

    run = until(Run.objects.filter(job=tasks.plain_gated.name, outcome="succeeded", duplicates__gt=0).first)
    assert (attempts(run), Note.texts()) == ([(1, "succeeded")], ["plain"])


@pytest.mark.parametrize("kind", ["classic", QUORUM])
def test_a_plain_tasks_retry_may_wait_longer_than_the_consumer_timeout(cluster, use, kind):
    use(kind)
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"plain": entry(3600, tasks.retries_once)}
    ready(cluster.beat(wait=False), cluster.worker(wait=False))
    cluster.make_due("plain")

    until(Run.objects.filter(job=tasks.retries_once.name, outcome="succeeded").exists)
    assert Note.texts() == ["try 0", "try 1"]


def test_what_a_killed_worker_had_prefetched_comes_back_with_no_owner_and_no_copy(cluster, queue, use, gate):
    use("classic")
    doomed = cluster.worker(concurrency=1)
    running, *prefetched = (gated.apply_async([gate.path], queue=queue) for _ in range(4))
    gate.reached()
    doomed.kill()
    gate.open()
    cluster.worker()

    assert outcomes(prefetched) == ["succeeded"] * 3
    until(Run.objects.filter(pk=running.id, duplicates=1).exists)  # Its lease decides, not its message.
    cluster.beat()
    assert outcomes([running]) == ["succeeded"]
    assert (attempts(running), effects(running)) == ([(1, "lost"), (2, "succeeded")], [2])
    assert Run.objects.filter(duplicates__gt=0).count() == 1
