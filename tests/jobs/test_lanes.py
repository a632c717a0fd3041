import pytest
from django.db import IntegrityError, transaction

from teei.jobs import job
from teei.jobs.ledger import claiming
from teei.jobs.models import Run, Ticket
from tests.club.models import Note
from tests.support.engine import claim, drop_index, succeed


@job(lane="pair", backoff=1000)
def seated(run, text):
    if text == "bad":
        raise RuntimeError
    Note.write(text)


@job(lane="pair", queue="nobody-listens")
def stranded(run):
    pass


def claims_that_succeed():
    return [hold for n in range(5) if (hold := claim(seated.enqueue(str(n)).id, seated))]


def test_a_lane_limits_runs_and_a_freed_seat_is_taken_again(db):
    first, _ = claims_that_succeed()
    succeed(first)
    assert [bool(claim(ticket.pk, seated)) for ticket in Ticket.objects.filter(claimed_at=None)] == [True, False, False]


def test_without_seats_a_lane_is_exceeded(db, monkeypatch):
    monkeypatch.setattr(claiming, "CLAIM_IN_LANE", claiming.CLAIM_FREELY)
    assert len(claims_that_succeed()) == 5


@pytest.mark.parametrize("guarded", [True, False])
def test_two_claims_that_race_for_a_seat_are_told_apart_by_the_index(db, guarded):
    claims_that_succeed()
    if not guarded:
        drop_index("teei_one_per_seat")
    try:
        with transaction.atomic():
            Ticket.objects.filter(seat=2).update(seat=1)
    except IntegrityError:
        pass
    assert Ticket.objects.filter(seat=1).count() == (1 if guarded else 2)


def test_a_lane_that_shrinks_admits_nobody_until_it_is_within_its_limit(db, settings):
    first, _ = claims_that_succeed()
    settings.JOBS_LANES = {"pair": 1}
    succeed(first)
    assert claim(Ticket.objects.filter(claimed_at=None).first().pk, seated) is None


def test_waiting_runs_hold_no_worker_and_each_ending_hands_its_seat_to_the_oldest(worker, broker):
    for n in range(8):
        seated.enqueue(str(n))
    while message := worker.fetch():  # No owner takes part.
        assert broker.llen("celery") <= 1
        worker.deliver(message)
    assert Note.texts() == list("01234567")


def test_a_failure_frees_its_seat_for_its_backoff(worker):
    for text in ("bad", "bad", "good"):
        seated.enqueue(text)
    assert worker.drain() == ["FAILURE", "FAILURE", "SUCCESS"]


def test_runs_that_no_worker_takes_do_not_block_their_lane(worker, broker):
    for _ in range(5):
        stranded.enqueue()
    handle = seated.enqueue("good")
    for _ in range(3):
        worker.age_messages(seconds=3)
        worker.drain()
    assert (handle.outcome, broker.llen("nobody-listens")) == ("succeeded", 2)


def test_a_message_that_finds_the_lane_full_is_sent_again_and_is_no_duplicate(worker):
    handle = seated.enqueue("late")
    holds = [claim(seated.enqueue(str(n)).id, seated) for n in range(2)]
    assert worker.deliver(worker.fetch()) == "IGNORED"
    succeed(holds[0])
    worker.drain()
    assert (handle.outcome, Run.objects.get(pk=handle.id).duplicates) == ("succeeded", 0)
