"""When a missing session or a lapsed lease costs an attempt, and when it does not."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock
from uuid import uuid4

import pytest
from django.db import ProgrammingError, connection

from teei.jobs import signals
from teei.jobs.lookout import thread
from teei.jobs.lookout.challenges import Challenges
from teei.jobs.models import Attempt, Lease, Node, Ticket
from tests.chaos.servers import PgBouncer
from tests.club.tasks import keyed
from tests.faults.databases import roles
from tests.support import driver, watching
from tests.support.waiting import until

guarded_or_not = pytest.mark.parametrize("guarded", [True, False])


@pytest.fixture
def new_node(worker):
    made = []

    def make(kind=watching.Watched, *args, **options):
        made.append(kind(*args or ["doomed"], **options))
        return made[-1]

    yield make
    for node in made:
        node.disconnect()


@pytest.fixture
def watcher(new_node):
    return new_node(watching.Watcher, "watcher")


@pytest.fixture
def doomed(watcher, new_node):
    return new_node()


def is_lost(attempt):
    return driver.attempts(attempt.run_id) == [(1, "lost")]


@guarded_or_not
def test_a_dead_workers_attempts_end_unless_a_false_alarm_would_do_harm_or_they_answer(
    watcher, doomed, remove_guard, guarded
):
    if not guarded:
        remove_guard("whole leases", "hearing an attempt")
    ordinary, orphan, of_release_1 = (doomed.start(keyed) for _ in range(3))
    whole = [doomed.start(keyed, **options) for options in ({"at_most_once": True}, {"plain": True}, {"lease": 11})]
    Ticket.objects.filter(pk=of_release_1.run_id).update(claimed_at=driver.now())  # Its claim writes no new column.
    elsewhere = watcher.start(keyed)

    doomed.disconnect()
    watcher.look()
    assert orphan.renew()
    watcher.look_until(lambda: doomed.is_dead)

    assert (is_lost(ordinary), is_lost(elsewhere)) == (True, False)
    assert [is_lost(attempt) for attempt in (orphan, of_release_1, *whole)] == [not guarded] * 5


@guarded_or_not
@pytest.mark.parametrize("answer", ["connect", "report"])
def test_a_worker_that_answers_keeps_its_attempts(watcher, doomed, remove_guard, answer, guarded):
    if not guarded:
        remove_guard("the time to answer")
    attempt = doomed.start(keyed)
    doomed.disconnect()
    watcher.look()
    first = dict(watcher._challenges._open)
    getattr(doomed, answer)()
    watcher.look()
    assert is_lost(attempt) != guarded
    assert not first.keys() & watcher._challenges._open.keys()


def test_a_worker_that_was_wrongly_found_dead_comes_back_with_its_next_report(watcher, doomed):
    doomed.disconnect()
    watcher.look_until(lambda: doomed.is_dead)
    assert not Node.alive(driver.now()).filter(pk=doomed.id).exists()
    doomed.connect()
    doomed.report()
    assert not doomed.is_dead
    assert Node.alive(driver.now()).filter(pk=doomed.id).exists()


@contextmanager
def new_connections_cannot_write():
    database = f'ALTER DATABASE "{connection.settings_dict["NAME"]}"'
    driver.sql(f"{database} SET default_transaction_read_only = on")
    try:
        yield
    finally:
        driver.sql(f"{database} RESET default_transaction_read_only")


@contextmanager
def no_connection_is_left():
    with roles(limit=0) as login, mock.patch.dict(connection.settings_dict, login):
        yield


@guarded_or_not
@pytest.mark.parametrize("outage", [new_connections_cannot_write, no_connection_is_left])
def test_nothing_is_given_up_while_a_new_connection_could_not_have_answered(
    watcher, doomed, remove_guard, outage, guarded
):
    remove_guard("the time to answer", "the time to come back", *([] if guarded else ["trying a new connection"]))
    unheard, lapsed = doomed.start(keyed), watcher.start(keyed, lease=0.01)
    lapsed.let_lease_lapse()
    doomed.disconnect()
    with outage():
        watcher.look_for(0.3)
    assert (is_lost(unheard), is_lost(lapsed)) == (not guarded, not guarded)
    watcher.look_until(lambda: is_lost(unheard) and is_lost(lapsed))


@guarded_or_not
@pytest.mark.parametrize("outage", [lambda w: w.lose_the_database(), lambda w: w.have_been_blind(60)])
def test_after_an_outage_workers_have_time_to_come_back(watcher, doomed, remove_guard, outage, guarded):
    remove_guard("the time to answer", *([] if guarded else ["the time to come back"]))
    attempt, lapsed = doomed.start(keyed), watcher.start(keyed)
    lapsed.let_lease_lapse()
    doomed.disconnect()
    outage(watcher)
    watcher.look()
    assert (is_lost(attempt), is_lost(lapsed)) == (not guarded, False)
    watcher.have_watched(4)
    watcher.look()
    assert (is_lost(attempt), is_lost(lapsed)) == (True, False)
    watcher.have_watched(6)
    watcher.look()
    assert is_lost(lapsed)


def test_a_lapsed_lease_that_is_renewed_during_its_challenge_is_kept(watcher):
    answers, silent = watcher.start(keyed, lease=0.01), watcher.start(keyed, lease=0.01)
    watcher.look_until(lambda: len(watcher._challenges._open) == 2)
    watcher.look_until(lambda: answers.renew() and is_lost(silent))
    assert not is_lost(answers)


def test_a_slow_database_lengthens_the_challenge(watcher, doomed):
    doomed.disconnect()
    watcher.look()
    watcher.have_been_blind(3)
    watcher.look_for(1.2)
    assert watcher.is_challenging
    assert not doomed.is_dead


def test_a_dead_owner_loses_the_schedule(watcher, new_node):
    beat = new_node(watching.Watched, "owner", Node.Kind.BEAT)
    assert driver.owner_lease("owner").take()
    Lease.objects.update(node=beat.id, expires_at="2200-01-01T00:00Z")
    assert not driver.owner_lease("standby").take()
    beat.disconnect()
    watcher.look_until(lambda: beat.is_dead)
    assert driver.owner_lease("standby").take()


@guarded_or_not
def test_only_a_few_of_a_fleet_make_a_challenge(new_node, remove_guard, guarded):
    if not guarded:
        remove_guard("few judges")
    fleet = [new_node(watching.Watcher, f"w{number}", Node.Kind.WORKER) for number in range(5)]
    fleet[0].report()
    fleet.pop(0).disconnect()
    for node in fleet:
        node.look()
    assert [node.is_challenging for node in fleet] == [True, True, True, not guarded]


@guarded_or_not
def test_behind_a_pooler_a_worker_claims_no_session(watcher, new_node, postgres, remove_guard, guarded):
    """The lock would be on whichever connection the pooler chose, and go when the pooler closed that."""
    if not guarded:
        remove_guard("telling a pooler", "the time to answer")
    with PgBouncer(postgres.directory, postgres) as pooler:
        pooled = new_node(url=pooler.url)
        attempt = pooled.start(keyed)
    watcher.look_for(0.2)
    assert (pooled.has_session, is_lost(attempt)) == (not guarded, not guarded)


@guarded_or_not
def test_a_reaper_that_freezes_does_not_keep_the_run_from_the_next(worker, remove_guard, guarded):
    if not guarded:
        remove_guard("a reaper gives way")
    driver.start(keyed.enqueue("a").id, keyed).let_lease_lapse()
    frozen, thawed = threading.Event(), threading.Event()

    def freeze(*_, **__):
        if not frozen.is_set():
            frozen.set()
            thawed.wait()

    idle = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction' AND now() - state_change < '4 s'"
    with ThreadPoolExecutor(1) as first, mock.patch.object(signals.attempt_ended, "send_robust", freeze):
        first.submit(driver.reap)
        try:
            until(frozen.is_set)
            until(lambda: not driver.sql(idle))
            driver.reap()
            assert Attempt.objects.exists() == guarded
        finally:
            thawed.set()
            first.submit(driver.disconnect)


def test_a_lookout_whose_look_fails_shows_its_life_while_it_rests(transactional_db, monkeypatch):
    signs = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock'"
    resting, done = threading.Event(), threading.Event()
    monkeypatch.setattr(Challenges, "look", mock.Mock(side_effect=ProgrammingError))
    monkeypatch.setattr(thread, "time", mock.Mock(sleep=lambda _: resting.set() or done.wait()))
    lookout = thread.Lookout(uuid4(), on_news=mock.Mock(), on_watch=mock.Mock())
    lookout.start()
    try:
        until(resting.is_set)
        assert lookout.has_session
        assert driver.sql(signs)
    finally:
        done.set()
        lookout.stop()
