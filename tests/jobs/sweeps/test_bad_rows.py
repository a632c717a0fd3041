from contextlib import suppress

import pytest
from celery.exceptions import SoftTimeLimitExceeded
from django.db import DataError, OperationalError, transaction
from django.db.transaction import TransactionManagementError

from teei.jobs import GiveUp, RetryLater, db, operations
from teei.jobs.models import Key, Run
from teei.jobs.models.sweeps import BadRow
from teei.jobs.sweeps import stepping
from teei.jobs.worker.execution import Execution
from tests.club.models import Member, Note
from tests.jobs.sweeps.helpers import by_pk, call, counts, each_once, endings, greet, greeted, members, work

SHAPES = [{}, {"key": by_pk}, {"batch": 4}, {"batch": 4, "key": by_pk, "concurrency": 2}, {"limit": 8, "batch": 3}]


class Greeter:
    """Fails for the members in `bad`, after it has written their greeting and changed the objects."""

    def __init__(self, *bad):
        self.bad, self.asked = set(bad), []

    def __call__(self, rows):
        for member in rows if isinstance(rows, list) else [rows]:
            greet(member)
            number, member.name = int(member.name), "0"
            self.asked.append(number)
            if number in self.bad:
                raise ValueError(f"no greeting for {number}")


@pytest.mark.parametrize("hurried", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_going_on_records_bad_rows_does_the_rest_and_a_retry_does_only_them(worker, monkeypatch, shape, hurried):
    monkeypatch.setattr(Execution, "should_yield", hurried)
    rows, greeter = members(8), Greeter(2, 7)
    run = work(worker, lambda run: run.sweep(Member.objects.all(), greeter, on_error="continue", **shape))
    assert (sorted(greeted()), counts(), run.outcome) == ([1, 3, 4, 5, 6, 8], (6, 0, 2, 0), "degraded")
    assert run.reason.startswith("Bad rows in the sweep: 2, such as club.Member ")
    bad = BadRow.objects.get(row=rows[1].pk)
    assert (bad.reason, "in __call__" in bad.traceback) == ("ValueError: no greeting for 2", True)

    for still_bad, outcome in [({7}, "degraded"), (set(), "succeeded")]:
        left, greeter.bad, greeter.asked = greeter.bad, still_bad, []
        operations.retry(run.pk, who="test")
        worker.drain()
        assert (set(greeter.asked), Run.objects.get().outcome) == (left, outcome)
    assert each_once(8)
    assert (counts(), BadRow.objects.count()) == ((8, 0, 0, 0), 0)


@pytest.mark.parametrize("shape", [{}, {"key": by_pk}, {"batch": 2}])
def test_stopping_fails_the_run_at_the_bad_row_and_a_retry_goes_on_from_it(worker, shape):
    members(6)
    greeter = Greeter(3)
    run = work(worker, lambda run: run.sweep(Member.objects.all(), greeter, **shape))
    size = shape.get("batch", 1)
    assert (greeter.asked, greeted(), counts()) == ([1, 2, 3, 3, 3], [1, 2], (2, 0, size, 4 - size))
    assert (run.outcome, run.reason) == ("failed", "ValueError: no greeting for 3")
    greeter.bad.clear()
    operations.retry(run.pk, who="test")
    worker.drain()
    assert (greeted(), counts()) == ([1, 2, 3, 4, 5, 6], (6, 0, 0, 0))


def test_a_bad_row_that_has_left_the_queryset_no_longer_degrades_the_run(worker):
    members(2)
    run = work(worker, lambda run: run.sweep(Member.objects.all(), Greeter(2), on_error="continue"))
    Member.objects.filter(name="2").delete()
    operations.retry(run.pk, who="test")
    worker.drain()
    assert (Run.objects.get().outcome, counts()) == ("succeeded", (1, 0, 0, 0))


def test_rows_that_a_later_attempt_mends_do_not_leave_the_run_degraded(worker, monkeypatch):
    monkeypatch.setattr(Execution, "should_yield", True)
    members(2)

    def body(run):
        run.sweep(Member.objects.all(), Greeter(run.attempt * 2), on_error="continue")
        run.sweep(Member.objects.all(), Greeter(run.attempt * 2), name="second")

    assert work(worker, body).outcome == "succeeded"


def test_a_row_whose_key_cannot_be_made_is_a_bad_row(db):
    members(3)
    call(lambda run: run.sweep(Member.objects, greet, key=lambda m: {"1": 1, "3": 3}.get(m.name), on_error="Continue "))
    assert (greeted(), BadRow.objects.get().reason[:22]) == ([1, 3], "TypeError: A key names")


def test_only_the_first_bad_rows_keep_a_traceback(db, monkeypatch, caplog):
    monkeypatch.setattr(stepping, "MOST_TRACEBACKS", 2)
    members(5)
    call(lambda run: run.sweep(Member.objects, Greeter(1, 2, 3, 4, 5), on_error="continue"))
    assert (BadRow.objects.count(), BadRow.objects.exclude(traceback="").count(), len(caplog.records)) == (5, 2, 2)


@pytest.mark.parametrize("error", [SoftTimeLimitExceeded, GiveUp, RetryLater, OperationalError])
@pytest.mark.parametrize("shape", [{}, {"batch": 2, "concurrency": 2}])
def test_what_is_not_about_the_row_stops_the_sweep_and_blames_none(transactional_db, error, shape):
    members(3)

    def fail(rows):
        raise error

    with pytest.raises(error):
        call(lambda run: run.sweep(Member.objects, fail, on_error="continue", **shape))
    assert counts() == (0, 0, 0, 3)


def test_a_connection_that_is_cut_costs_an_attempt_and_no_row(worker):
    members(3)

    def body(run):
        def greet_and_be_cut_off(member):
            greet(member)
            if (member.name, run.attempt) == ("2", 1):
                db.rows("SELECT pg_terminate_backend(pg_backend_pid())")

        run.sweep(Member.objects, greet_and_be_cut_off, on_error="continue")

    work(worker, body)
    assert (greeted(), endings()) == ([1, 2, 3], [(1, "failed"), (2, "succeeded")])


def test_a_statement_that_times_out_is_about_its_row(transactional_db):
    members(1)
    slow = "SET LOCAL statement_timeout = 50; SELECT pg_sleep(60)"
    call(lambda run: run.sweep(Member.objects, lambda member: db.rows(slow), on_error="continue"))
    assert "statement timeout" in BadRow.objects.get().reason


def swallow_a_database_error(*_):
    Note.write("lost")
    with suppress(DataError):
        db.rows("SELECT 1 / 0")


@pytest.mark.parametrize(
    "body",
    [
        lambda run: run.sweep(Member.objects, swallow_a_database_error),
        lambda run: run.once("key", swallow_a_database_error),
        lambda run: run.once("key", transaction.set_rollback, True),
        lambda run: run.atomic()(swallow_a_database_error)(),
    ],
)
def test_a_transaction_that_would_roll_back_in_silence_raises(transactional_db, body):
    members(1)
    with pytest.raises(TransactionManagementError, match="cannot commit"):
        call(body)
    assert (Note.objects.count(), Key.objects.count()) == (0, 0)


@pytest.mark.parametrize(("on_error", "outcome"), [("stop", "succeeded"), ("continue", "degraded")])
def test_a_row_whose_on_commit_callback_raises_is_done_and_not_repeated(worker, on_error, outcome):
    members(2)

    def greet_and_fail_later(member):
        greet(member)
        transaction.on_commit(lambda: 1 / 0)

    run = work(worker, lambda run: run.sweep(Member.objects, greet_and_fail_later, on_error=on_error))
    assert (greeted(), counts(), run.outcome) == ([1, 2], (2, 0, 0, 0), outcome)
