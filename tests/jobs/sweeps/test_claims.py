import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, connections
from django.db.transaction import TransactionManagementError
from psycopg.pq import TransactionStatus

from teei.jobs import claims
from teei.jobs.errors import AttemptLost
from teei.jobs.models.sweeps import RowClaim
from teei.jobs.sweeps.rows import Rows
from tests.club.models import Member
from tests.jobs.sweeps.helpers import bodies, call, lose, members, scripted

pytestmark = pytest.mark.django_db(transaction=True)


def names(run, limit, queryset=Member.objects):
    return [int(member.name) for member in run.claim(queryset, limit=limit)]


def test_rows_come_in_the_querysets_order_and_no_transaction_stays_open():
    members(5)

    def body(run):
        rounds = [names(run, 2, Member.objects.order_by("-name")) for _ in range(4)]
        assert connection.connection.info.transaction_status == TransactionStatus.IDLE
        return rounds

    assert call(body) == [[5, 4], [3, 2], [1], []]


def test_another_attempt_gets_the_rows_behind_those_that_are_held():
    members(30)
    assert call(lambda run: (len(names(run, 25)), call(lambda other: names(other, 2)))) == (25, [26, 27])


def test_without_the_look_at_the_ticket_two_attempts_hold_one_row(monkeypatch):
    monkeypatch.setattr(claims, "CLEAR", claims.CLEAR.replace(claims.LAPSED, "true"))
    members(3)
    assert call(lambda run: (names(run, 2), call(lambda other: names(other, 2)))) == ([1, 2], [1, 2])


def test_rows_are_free_once_their_attempt_has_ended():
    members(2)
    assert call(lambda run: names(run, 2)) == call(lambda run: names(run, 2)) == [1, 2]


def test_rows_are_free_the_moment_their_attempt_is_known_to_be_lost():
    members(3)
    seen = []

    def body(run):
        names(run, 2)
        lose(run)
        seen.append(call(lambda other: names(other, 2)))
        seen.append(names(run, 1))

    with pytest.raises(AttemptLost):
        call(body)
    assert seen == [[1, 2]]


def test_a_row_that_was_finished_between_the_read_and_the_claim_is_replaced(monkeypatch):
    members(5)
    read = Rows.first

    def read_and_be_overtaken(rows, size):
        first = read(rows, size)
        Member.objects.filter(name="1").update(visits=1)
        return first

    monkeypatch.setattr(Rows, "first", read_and_be_overtaken)
    assert call(lambda run: names(run, 2, Member.objects.filter(visits=0))) == [2, 3]
    assert RowClaim.objects.count() == 2


def test_attempts_that_race_share_the_rows_out():
    members(120)
    call(lambda run: names(run, 60))  # Lapsed claims are raced for too.
    together = threading.Barrier(4, timeout=60)

    def body(run):
        together.wait()
        mine = [name for _ in range(3) for name in names(run, 10)]
        together.wait()
        return mine

    def attempt(_):
        try:
            return scripted()
        finally:
            connections.close_all()

    bodies[:] = [body]
    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(attempt, range(4)))
    assert sorted(name for share in shares for name in share) == list(range(1, 121))


def test_a_claim_inside_a_transaction_is_refused():
    with pytest.raises(TransactionManagementError, match="Move it out of"):
        call(lambda run: run.once("key", names, run, 1))


@pytest.mark.parametrize(
    ("queryset", "limit", "advice"),
    [
        (Member.objects.all()[:3], 3, "pass limit="),
        (Member.objects.select_for_update(), 3, "Drop select_for_update"),
        (Member.objects.all(), None, "limit=None must be a whole number"),
    ],
    ids=["sliced", "locking", "no limit"],
)
def test_what_cannot_be_claimed_is_refused_with_advice(queryset, limit, advice):
    with pytest.raises(ValueError, match=advice):
        call(lambda run: run.claim(queryset, limit=limit))
