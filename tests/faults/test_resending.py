"""The owner replaces the messages that were lost, and only those."""

from itertools import count

import pytest
from celery.signals import before_task_publish

from teei.jobs import db, registry
from teei.jobs.delivery import resend
from teei.jobs.delivery.bell import BrokerDown, bell
from teei.jobs.ledger.opening import Draft, open_runs
from teei.jobs.models import Origin, Ticket
from tests.club.models import Note
from tests.club.tasks import keyed, plain


@pytest.fixture
def thirty_queued(worker):
    for number in range(30):
        keyed.enqueue(number)


def wait_and_resend(worker, seconds=10, **options):
    worker.age_messages(seconds)
    return resend.resend(db.now(), **options)


def test_only_a_resend_brings_back_what_the_broker_lost(thirty_queued, worker, broker):
    worker.register()
    broker.flushall()
    assert (worker.drain(), Note.objects.count()) == ([], 0)
    assert wait_and_resend(worker) == 30
    assert (worker.drain(), Note.objects.count()) == (["SUCCESS"] * 30, 30)


@pytest.mark.parametrize(("measured", "copies"), [(True, 0), (False, 255)])
def test_a_slow_queue_gets_no_copies_unless_its_length_is_ignored(thirty_queued, worker, monkeypatch, measured, copies):
    worker.register()
    if not measured:
        monkeypatch.setattr(bell, "depth", lambda queue: 0)
    sent = 0
    for _ in range(10):
        sent += wait_and_resend(worker)
        worker.deliver(worker.fetch())
    assert sent == copies


def test_a_queue_that_nobody_consumes_gets_no_copies_in_a_day(thirty_queued, worker, broker):
    for _ in range(24):
        wait_and_resend(worker, 3600, stuck_too=True)
    assert broker.llen("celery") == 30


def test_what_a_busy_worker_has_prefetched_is_copied_once(thirty_queued, worker, broker):
    worker.register()
    for _ in range(8):
        worker.fetch()
    assert [wait_and_resend(worker) for _ in range(5)] == [8, 0, 0, 0, 0]


def test_a_loss_that_other_traffic_hides_is_made_good_a_few_at_a_time(thirty_queued, worker, broker):
    worker.register()
    broker.flushall()
    broker.lpush("celery", *["someone else's message"] * 100)
    assert wait_and_resend(worker, 31) == 0
    assert [wait_and_resend(worker, 0, stuck_too=True) for _ in range(4)] == [10, 10, 10, 0]


@pytest.mark.parametrize(("dies_after", "in_doubt"), [(0, 1), (2, 1), (6, 0)])
def test_a_broker_that_dies_while_sending_leaves_at_most_one_run_in_doubt(worker, redis_server, dies_after, in_doubt):
    """A run in doubt stays marked as sent: its worker may not be ours, and would then run both messages."""
    bell.check()
    open_runs([Draft(registry.policy(plain.name), Origin.MANUAL) for _ in range(5)])
    open_runs([Draft(registry.policy(keyed.name), Origin.ENQUEUE) for _ in range(3)])
    sent = count()

    def kill_in_time(**_):
        if next(sent) == dies_after:
            redis_server.kill()

    before_task_publish.connect(kill_in_time)
    try:
        with pytest.raises(BrokerDown):
            worker.send()
    finally:
        before_task_publish.disconnect(kill_in_time)
    marked = Ticket.objects.exclude(sent_at=None).values_list("job", flat=True)
    assert list(marked) == [plain.name] * (min(dies_after, 5) + in_doubt)
