import pytest
from django.db import IntegrityError, transaction

from teei.jobs.models import Ticket
from tests.jobs.examples import seated
from tests.support import driver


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


@pytest.mark.parametrize("guarded", [True, False])
def test_two_claims_that_race_for_a_seat_are_told_apart_by_the_index(db, remove_guard, guarded):
    claims_that_succeed()
    if not guarded:
        remove_guard("one run in a seat")
    try:
        with transaction.atomic():
            Ticket.objects.filter(seat=2).update(seat=1)
    except IntegrityError:
        pass
    assert Ticket.objects.filter(seat=1).count() == (1 if guarded else 2)


def test_a_lane_that_shrinks_admits_nobody_until_it_is_within_its_limit(db, settings):
    first, _ = claims_that_succeed()
    settings.JOBS_LANES = {"pair": 1}
    assert first.succeed()
    assert driver.start(Ticket.objects.filter(claimed_at=None).first().pk, seated) is None


def test_a_failure_frees_its_seat_for_its_backoff(worker):
    for text in ("bad", "bad", "good"):
        seated.enqueue(text)
    assert worker.run_due() == ["failed", "failed", "succeeded"]
