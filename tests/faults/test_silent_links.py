"""A connection that goes silent without closing. Its packets are still acknowledged, so keepalives cannot tell."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import pytest
from celery import Celery
from django.db import OperationalError, connection

from teei.jobs import db
from teei.jobs.compat import silent_redis
from teei.jobs.db import own
from teei.jobs.delivery.broker import notice_silence
from teei.jobs.models import Run
from tests.chaos.servers import PgBouncer
from tests.club.models import Note
from tests.club.tasks import keyed
from tests.faults import tasks
from tests.faults.databases import roles
from tests.faults.evidence import PROMISED, attempts, outcomes, ready
from tests.support import driver
from tests.support.links import Link
from tests.support.waiting import until


@pytest.fixture(params=["direct", "behind a pooler"])
def link(request, transactional_db, postgres, tune):
    tune("asking about silence after", 0.3)
    with ExitStack() as stack:
        server = postgres if request.param == "direct" else stack.enter_context(PgBouncer(postgres.directory, postgres))
        yield stack.enter_context(Link(server.port))


@contextmanager
def our_thread(link, **settings):
    """Yields a function that starts a statement on a connection of ours through the link, which is open by then."""

    def connect():
        connection.settings_dict = {**connection.settings_dict, "NAME": "postgres", "PORT": link.port, **settings}
        own.take()
        connection.ensure_connection()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(connect).result()
        try:
            yield lambda statement: thread.submit(driver.sql, statement)
        finally:
            link.cut()
            thread.submit(driver.disconnect).result()


def test_a_statement_that_will_never_be_answered_is_an_outage(link):
    with our_thread(link) as start:
        link.strand(acknowledging=True)
        error = start("SELECT 1").exception(30)
    assert (type(error), db.is_outage(error), "went silent" in str(error)) == (OperationalError, True, True)


def test_a_slow_statement_is_left_alone(link):
    with our_thread(link) as start:
        assert start("SELECT 1 AS one FROM pg_sleep(2.5)").result() == [{"one": 1}]


@pytest.mark.parametrize("link", ["direct"], indirect=True)
class TestWithoutAPooler:
    def test_the_stale_session_is_ended_and_its_locks_go_with_it(self, link):
        with our_thread(link) as start:
            start("SELECT pg_advisory_lock(78)").result()
            link.strand(acknowledging=True)
            assert start("SELECT 1").exception(30)
            until(lambda: not driver.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 78"))

    @pytest.mark.parametrize("guarded", [True, False])
    def test_under_a_role_that_the_login_sets_slow_is_still_told_from_silent(self, link, remove_guard, guarded):
        """That role may not see into its own session. Then nothing is noticed, but no slow statement is cut off."""
        remove_guard(*([] if guarded else ["the login role"]))
        with roles() as login:
            driver.sql(f"ALTER ROLE {login['USER']} SET role = {login.pop('OPTIONS')['assume_role']}")
            with our_thread(link, **login) as start:
                assert start("SELECT 1 AS one FROM pg_sleep(2)").result() == [{"one": 1}]
                link.strand(acknowledging=True)
                assert bool(wait([start("SELECT 1")], 30 if guarded else 2).done) == guarded

    def test_while_a_new_connection_would_do_no_better_the_old_one_is_kept(self, link, monkeypatch):
        monkeypatch.setitem(own.TIMEOUTS, "connect_timeout", 2)
        with our_thread(link) as start:
            with link.silent(acknowledging=True):
                answer = start("SELECT 1 AS one")
                with pytest.raises(TimeoutError):
                    answer.exception(3)
            assert answer.result(30) == [{"one": 1}]

    def test_without_the_watch_it_waits_on(self, link, remove_guard):
        remove_guard("watching for silence")
        with our_thread(link) as start, pytest.raises(TimeoutError):
            link.strand(acknowledging=True)
            start("SELECT 1").exception(3)


@pytest.mark.parametrize("server", ["postgres", "redis"])
def test_a_worker_whose_connections_go_silent_is_soon_at_work_again(cluster, postgres, redis_server, gate, server):
    """Beside it is a worker without the guard, which stays deaf."""
    cluster.settings["CELERY_BROKER_TRANSPORT_OPTIONS"] = {"visibility_timeout": 7200}
    guard = "watching for silence" if server == "postgres" else "the broker's timeouts"
    cluster.beat(wait=False)
    with Link((postgres if server == "postgres" else redis_server).port) as link:
        address = "database_url" if server == "postgres" else "redis_url"
        setattr(cluster, address, link.route(getattr(cluster, address)))
        ready(cluster.worker(wait=False), cluster.worker("-Q", "deaf", concurrency=1, wait=False, WITHOUT=[guard]))
        under_way = tasks.gated.enqueue(gate.path)
        gate.reached()
        outcomes([keyed.enqueue("before"), keyed.apply_async(["before"], queue="deaf")])

        link.strand(acknowledging=True)
        gate.open()
        unheard, after = keyed.apply_async(["unheard"], queue="deaf"), keyed.enqueue("after")
        assert outcomes([under_way, after]) == ["succeeded"] * 2
        run = Run.objects.get(pk=after.id)
        assert run.started_at - run.created_at < PROMISED
        assert {number for number, _ in attempts(under_way) + attempts(after)} == {1}
        assert sorted(Note.texts()) == sorted(["before", "after", str(under_way.id)])
        assert not attempts(unheard)


@pytest.mark.skipif(silent_redis.AFFECTED.holds, reason="It drops no connection by itself.")
@pytest.mark.skipif(sys.platform != "linux", reason="Only epoll goes on watching a socket that was closed.")
def test_a_child_that_inherited_the_silent_connections_does_not_make_its_worker_deaf(cluster, redis_server):
    """Beside it is a worker without the guard, which waits for ever on the connection that it has just made."""
    cluster.settings["CELERY_BROKER_TRANSPORT_OPTIONS"] = {"health_check_interval": 0.5}
    start = partial(cluster.worker, "--max-tasks-per-child=1", concurrency=1, wait=False)
    with Link(redis_server.port) as link:
        cluster.redis_url = link.route(cluster.redis_url)
        # Another thread that closes or opens a socket would upset their numbers.
        workers = start(), start("-Q", "deaf", WITHOUT=["unwatching a socket", "topping up", "standing in"])
        ready(*workers)
        outcomes([keyed.apply_async(["before"], queue=queue) for queue in ("celery", "deaf") * 2])

        def drops():
            return [worker.output.count("dropping stale connection") for worker in workers]

        for _ in range(6):  # The fault needs the new socket to get the old one's number, which it only mostly does.
            before = drops()
            link.strand(acknowledging=True)
            # Each has two connections. The unguarded one may go deaf between them.
            until(lambda before=before: drops()[0] >= before[0] + 2 and drops()[1] > before[1])
            unheard = [keyed.apply_async(["unheard"], queue="deaf") for _ in range(4)]  # It may yet hear a few.
            for _ in range(4):
                assert outcomes([keyed.enqueue("after")]) == ["succeeded"]
            with suppress(AssertionError):
                until(partial(attempts, unheard[-1]), timeout=8)
            if not attempts(unheard[-1]):
                break
        assert not attempts(unheard[-1])


@pytest.mark.parametrize(("url", "timeout"), [("redis://", 4), ("memory://", None)])
def test_the_brokers_timeouts_are_only_defaults(url, timeout, monkeypatch):
    monkeypatch.delenv("CELERY_BROKER_URL", raising=False)
    app = Celery(broker=url, set_as_current=False, fixups=[])
    app.config_from_object({"CELERY_BROKER_TRANSPORT_OPTIONS": {"health_check_interval": 60}}, namespace="CELERY")
    notice_silence(app)
    options = app.conf.broker_transport_options
    assert (options["health_check_interval"], options.get("socket_timeout")) == (60, timeout)
