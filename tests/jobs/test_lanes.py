from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction

from teei.jobs.models import Ticket
from tests.jobs.examples import seated
from tests.support import driver
from tests.support.waiting import until

WAITING_FOR_OUR_COMMIT = """
SELECT pid FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted
    AND pg_backend_pid() = ANY(pg_blocking_pids(pid))
"""


def claims_that_succeed():
    return [hold for n in range(5) if (hold := driver.start(seated.enqueue(str(n)).id, seated))]


def test_a_lane_limits_runs_and_a_freed_seat_is_taken_again(db):
    first, _ = claims_that_succeed()
    assert first.succeed()
    assert [bool(driver.start(ticket.pk, seated)) for ticket in Ticket.objects.filter(claimed_at=None)] == [
        True,
        False,
        False,
    ]


def test_without_seats_a_lane_is_exceeded(db, remove_guard):
    remove_guard("seats")
    assert len(claims_that_succeed()) == 5


@pytest.mark.parametrize(("guarded", "seats"), [(True, [1, 2]), (False, [1, 2, 2])])
def test_two_claims_that_race_for_a_seat_are_told_apart_by_the_index(worker, remove_guard, guarded, seats):
    if not guarded:
        remove_guard("one run in a seat")
    running, ours, theirs = (seated.enqueue(text).id for text in "abc")
    assert driver.start(running, seated)

    def claim_theirs():
        try:
            return driver.start(theirs, seated)
        finally:
            driver.disconnect()

    with ThreadPoolExecutor(1) as elsewhere, transaction.atomic():
        assert driver.start(ours, seated)
        # Our claim is not committed, so the rival picks the last seat too. Only the index can make it wait for us.
        rival = elsewhere.submit(claim_theirs)
        until(lambda: rival.done() or driver.sql(WAITING_FOR_OUR_COMMIT))
        assert rival.done() != guarded
    assert (rival.result() is None) == guarded
    assert sorted(Ticket.objects.exclude(seat=None).values_list("seat", flat=True)) == seats


def test_a_lane_that_shrinks_admits_nobody_until_it_is_within_its_limit(db, settings):
    first, _ = claims_that_succeed()
    settings.JOBS_LANES = {"pair": 1}
    assert first.succeed()
    assert driver.start(Ticket.objects.filter(claimed_at=None).first().pk, seated) is None


def test_a_failure_frees_its_seat_for_its_backoff(worker):
    for text in ("bad", "bad", "good"):
        seated.enqueue(text)
    assert worker.run_due() == ["failed", "failed", "succeeded"]
