"""A worker that is told to stop finishes its run, or hands it back. Neither spends an attempt."""

import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from teei.jobs.compat.versions import Range
from teei.jobs.models import Ticket
from teei.stack import trees
from teei.stack.ports import free_port
from tests.club.tasks import keyed
from tests.faults import tasks
from tests.faults.evidence import attempts, blocking, effects, ready
from tests.support import driver
from tests.support.links import Link
from tests.support.waiting import until


def test_a_warm_stop_lets_the_run_finish(cluster, gate):
    stopping = cluster.worker()
    handle = tasks.last_chance.enqueue(gate.path)
    gate.reached()
    os.kill(stopping.pid, signal.SIGTERM)
    until(lambda: "Warm shutdown" in stopping.output)
    gate.open()
    until(lambda: not stopping.pid)
    assert (attempts(handle), effects(handle)) == ([(1, "succeeded")], [1])


@pytest.mark.versions
@pytest.mark.parametrize(
    ("send", "how"), [(os.kill, signal.SIGQUIT), (os.killpg, signal.SIGTERM)], ids=["cold", "group"]
)
def test_a_sudden_stop_hands_back_even_a_last_attempt(cluster, worker, gate, send, how):
    stopping = cluster.worker()
    handle = tasks.last_chance.enqueue(gate.path)
    gate.reached()
    send(stopping.pid, how)
    until(lambda: not stopping.pid)
    assert (attempts(handle), effects(handle)) == ([(1, "interrupted")], [])

    gate.open()
    worker.run_due()
    assert (attempts(handle), effects(handle)) == ([(1, "interrupted"), (1, "succeeded")], [1])


@pytest.mark.parametrize(("without", "stored"), [([], "interrupted"), (["knowing of a stop"], "failed")])
def test_an_error_in_tidying_up_after_a_stop_spends_no_attempt(cluster, gate, without, stored):
    stopping = cluster.worker(WITHOUT=without)
    handle = tasks.untidy.enqueue(gate.path)
    gate.reached()
    os.killpg(stopping.pid, signal.SIGTERM)
    assert until(lambda: attempts(handle)) == [(1, stored)]


@pytest.mark.parametrize(("without", "stored"), [([], [(1, "succeeded")]), (["postponing"], [(1, "lost")])])
def test_a_stop_waits_for_an_outcome_that_is_being_stored(cluster, gate, without, stored):
    if without and Range("psycopg", "3.3").too_old:
        pytest.skip("This psycopg leaves its statement running, so the outcome commits even without the guard.")
    stopping = cluster.worker(WITHOUT=without)
    handle = tasks.idle.enqueue(gate.path)
    gate.reached()
    with blocking(cluster, "SELECT FROM teei_jobs_run FOR UPDATE") as someone_is_stuck:
        gate.open()
        someone_is_stuck()
        os.killpg(stopping.pid, signal.SIGTERM)
        until(lambda: not stopping.pid if without else "Warm shutdown" in stopping.output)
    until(lambda: not stopping.pid)
    driver.reap(driver.now() + timedelta(minutes=1))  # Unless the worker had time to.
    assert attempts(handle) == stored


def test_a_stop_in_the_middle_of_a_claim_hands_the_run_back(cluster, worker):
    stopping = cluster.worker()
    stopping.freeze()
    handle = keyed.enqueue("a")
    with blocking(cluster, "SELECT FROM teei_jobs_ticket FOR UPDATE") as someone_is_stuck:
        stopping.thaw()
        someone_is_stuck()
        os.killpg(stopping.pid, signal.SIGTERM)
        until(lambda: "Warm shutdown" in stopping.output)
    until(lambda: not stopping.pid)
    assert attempts(handle) == [(1, "interrupted")]
    assert Ticket.objects.values_list("attempt", "failures_in_a_row", "claimed_at").get() == (1, 0, None)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_child_that_is_stopped_halfway_through_its_result_does_not_hold_up_its_worker(cluster, redis_server, gate):
    """Beside it is a worker without the guard, which waits for the other half."""
    with Link(redis_server.port) as link:
        cluster.redis_url = link.route(cluster.redis_url)
        stuck, stopping = ready(
            cluster.worker("-Q", "stuck", concurrency=1, wait=False, WITHOUT=["giving up on a torn result"]),
            cluster.worker(concurrency=1, wait=False),
        )
        for queue in ("stuck", "celery"):
            tasks.fails_at_length.apply_async([gate.path], queue=queue)
        children = gate.reached(by=2)
        link.target = free_port()
        link.cut()
        until(lambda: "Trying again" in stuck.output and "Trying again" in stopping.output)
        gate.open()
        until(lambda: all("pipe_w" in Path(f"/proc/{pid}/wchan").read_text() for pid in children))

        os.killpg(stuck.pid, signal.SIGTERM)
        if Range("celery", "5.7").too_old:  # It reads nothing at all, so the child cannot say that it ends.
            until(lambda: "Warm shutdown" in stuck.output)
        else:
            until(lambda: not all(map(trees.is_alive, trees.family(stuck.pid))), what="its child to end")
        os.killpg(stopping.pid, signal.SIGTERM)
        until(lambda: not stopping.pid)
        assert (stopping.exit_code, stuck.exit_code) == (0, None)
