from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction

from teei.jobs import retention
from teei.jobs.delivery.admission import Heads
from teei.jobs.models import Run, Start, Ticket
from tests.club.models import Note
from tests.limits.helpers import let_pass
from tests.limits.tasks import pull, push
from tests.support import driver
from tests.support.waiting import until

WAITING_FOR_US = "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"


def enqueue(count, task=push, **options):
    return [task.using(**options).enqueue(str(number)).id for number in range(count)]


@pytest.mark.parametrize("seats", [None, 2])
def test_a_rate_holds_in_any_window_and_waiting_costs_no_message_and_no_attempt(worker, lane, seats):
    lane(rate="3/min", seats=seats)
    enqueue(2)
    assert len(worker.run_due()) == 2
    let_pass(40)
    enqueue(3), enqueue(3, pull)
    assert [len(worker.run_due()) for seconds in (0, 19, 2, 38, 2) if not let_pass(seconds)] == [1, 0, 2, 0, 1]
    assert set(Ticket.objects.values_list("fence", "sends")) == {(0, 0)}
    assert not Run.objects.exclude(duplicates=0)


@pytest.mark.parametrize(("guard", "started"), [(None, 2), ("spending a rate", 4)])
@pytest.mark.parametrize("limit", ["rate", "rate_each"])
def test_the_claim_keeps_a_rate_whoever_sent_the_message(db, lane, remove_guard, guard, started, limit):
    remove_guard(*filter(None, [guard]))
    lane(**{limit: "2/h"})
    assert sum(bool(driver.start(run, push)) for run in enqueue(4, partition="acme")) == started


@pytest.mark.parametrize(("guard", "running"), [(None, 1), ("counting one claim at a time", 2)])
@pytest.mark.parametrize("limits", [{"rate": "1/h"}, {"seats_each": 1}])
def test_two_claims_at_once_do_not_share_the_last_start(worker, lane, remove_guard, guard, running, limits):
    remove_guard(*filter(None, [guard]))
    lane(**limits)
    ours, theirs = enqueue(2, partition="acme")

    def claim_theirs():
        driver.start(theirs, push)
        driver.disconnect()

    with ThreadPoolExecutor(1) as elsewhere, transaction.atomic():
        assert driver.start(ours, push)
        rival = elsewhere.submit(claim_theirs)
        until(lambda: rival.done() or driver.sql(WAITING_FOR_US))
    assert Ticket.objects.exclude(claimed_at=None).count() == running


@pytest.mark.parametrize("limit", ["rate", "rate_each"])
def test_a_run_spends_its_rate_once_so_a_lost_one_goes_on_at_once(worker, lane, limit):
    lane(seats=4, **{limit: "1/h"})
    first, _ = enqueue(2, partition="acme")
    assert driver.start(first, push).be_lost()
    worker.lose_messages()
    assert (worker.run_due(), Note.texts()) == (["succeeded"], ["0"])


@pytest.mark.parametrize("limit", ["rate", "rate_each"])
def test_a_sender_knows_when_a_rate_opens(worker, lane, limit):
    lane(**{limit: "1/h"})
    enqueue(2, partition="acme")
    worker.run_due()
    let_pass(3000)
    heads = Heads()
    assert heads.any_is_due()
    assert 500 < heads.until_more(has_sent=False) < 600


def test_only_the_starts_of_one_window_are_kept(worker, lane):
    lane(rate="2/min", rate_each="2/min")
    for _ in range(3):
        let_pass(80)
        enqueue(2, partition="acme")
        worker.run_due()
    retention.prune()
    assert Start.objects.count() == 4
    let_pass(80)
    retention.prune()
    assert Start.objects.count() == 0
