import signal
import threading

import pytest
from celery.exceptions import SoftTimeLimitExceeded
from django.db import connection, connections
from django.utils import timezone, translation

from teei.jobs import db
from teei.jobs.models import Run
from teei.jobs.sweeps import crew, progress
from tests.club import tasks
from tests.club.models import Member, Note
from tests.jobs.sweeps.helpers import (
    bodies,
    by_pk,
    call,
    counts,
    each_once,
    greet,
    greet_all,
    greeted,
    members,
    scripted,
)
from tests.support.waiting import until

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def stop(monkeypatch):
    """Returns the event that tells the sweep's threads to start nothing new."""
    events, together = [], crew.together
    monkeypatch.setattr(crew, "together", lambda *args: (events.append(args[2]), together(*args)))
    return lambda: events[0]


def test_exactly_that_many_are_in_flight_each_on_a_connection_that_is_closed_afterwards(monkeypatch):
    monkeypatch.setattr(progress, "STORE_EVERY", 0)
    members(12)
    three, backends = threading.Barrier(3, timeout=60), set()

    def meet(member):
        backends.add(connection.connection.info.backend_pid)
        greet(member)
        three.wait()

    call(lambda run: run.sweep(Member.objects, meet, key=by_pk, concurrency=3))
    assert (each_once(12), counts(), len(backends)) == (True, (12, 0, 0, 0), 3)
    until(lambda: not db.rows("SELECT pid FROM pg_stat_activity WHERE pid = ANY(%(pids)s)", pids=list(backends)))


def test_threads_have_the_attempts_context(broker):
    members(2)

    def enqueue(member):
        tasks.keyed.enqueue(f"{translation.get_language()} {timezone.get_current_timezone_name()}")

    def body(run):
        with translation.override("de"), timezone.override("Asia/Tokyo"):
            run.sweep(Member.objects, enqueue, concurrency=2)
        return run.id

    children = Run.objects.filter(parent=call(body))
    assert [run.arguments for run in children] == ['[["de Asia/Tokyo"],{}]'] * 2


def test_after_a_failure_nothing_new_starts_and_what_is_in_flight_settles_first(stop):
    members(9)
    three = threading.Barrier(3, timeout=60)

    def fail_or_linger(member):
        three.wait()
        assert member.name != "2"
        assert stop().wait(60)
        greet(member)

    with pytest.raises(AssertionError):
        call(lambda run: run.sweep(Member.objects, fail_or_linger, concurrency=3))
    assert (sorted(greeted()), counts()) == ([1, 3], (2, 0, 1, 6))


def test_a_soft_time_limit_in_the_waiting_thread_stops_the_others(stop):
    members(9)
    two = threading.Barrier(2, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1), timeout=60)

    def soft_limit(*_):
        raise SoftTimeLimitExceeded

    previous = signal.signal(signal.SIGUSR1, soft_limit)
    try:
        with pytest.raises(SoftTimeLimitExceeded):
            call(
                lambda run: run.sweep(Member.objects, lambda m: (two.wait(), stop().wait(60), greet(m)), concurrency=2)
            )
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert (sorted(greeted()), counts()) == ([1, 2], (2, 0, 0, 7))


def test_two_runs_whose_batches_take_the_same_keys_in_opposite_orders_share_the_work():
    members(300)
    orders, both = ["pk", "-pk"], threading.Barrier(2, timeout=60)

    def body(run):
        both.wait()
        run.sweep(Member.objects.order_by(orders.pop()), greet_all, key=by_pk, batch=100, limit=300)

    bodies[:] = [body]
    crew.together(scripted, 2, threading.Event())
    assert each_once(300)


def test_a_locking_queryset_gives_each_row_as_it_is_now_and_holds_it():
    members(2)
    other = connections.create_connection("default")

    def look(member):
        with other.cursor() as cursor:
            cursor.execute(
                "UPDATE club_member SET visits = 7 WHERE id IN (SELECT id FROM club_member FOR UPDATE SKIP LOCKED)"
            )
            Note.write(f"{member.visits} visits, {cursor.rowcount} free")

    call(lambda run: run.sweep(Member.objects.select_for_update(), look))
    other.close()
    assert Note.texts() == ["0 visits, 1 free", "7 visits, 1 free"]
