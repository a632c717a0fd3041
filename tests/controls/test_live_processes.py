"""A plain task has no fence, so it must not be repeated while its process lives. The test plays the owner."""

import os
import signal
from pathlib import Path

import pytest
from celery import current_app

from teei.jobs import operations
from teei.jobs.compat.versions import Range
from tests.controls import tasks
from tests.controls.helpers import (
    end_of,
    go_without,
    has_no_heartbeat,
    is_idle,
    outlives_its_lease,
    start,
)
from tests.faults.evidence import blocking
from tests.support import driver
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def short_leases(cluster):
    hogs = (tasks.never_yields, tasks.holds_the_interpreter, tasks.late)
    cluster.settings["JOBS_TASKS"] = {task.name: {"lease": 1.5} for task in hogs}


def keeps_its_run(task, gate):
    run = start(task, gate.path)
    gate.reached()
    is_kept = outlives_its_lease(run)
    gate.open()
    if is_kept:
        assert (end_of(run).outcome, driver.attempts(run)) == ("succeeded", [(1, "succeeded")])
    else:
        operations.cancel(run, who="a test")
    return is_kept


def keeps_a_claim_whose_answer_it_cannot_read(cluster, gate):
    """The claim waits for a lock until another task has taken the worker's only thread."""
    (worker,) = cluster.members
    worker.freeze()
    run = start(tasks.late, gate.path)
    with blocking(cluster, f"SELECT FROM teei_jobs_ticket WHERE run_id = '{run}' FOR UPDATE") as stuck:
        worker.thaw()
        stuck()
        tasks.never_yields.delay(gate.path)
        gate.reached()
    is_kept = outlives_its_lease(run)
    gate.open()
    return is_kept


def test_on_gevent_a_task_that_does_not_yield_is_one_run(cluster, new_gate):
    worker = cluster.worker("-P", "gevent", concurrency=4)
    assert keeps_its_run(tasks.never_yields, new_gate())
    if Range("psycopg", "3.1.14").holds:  # Before that, a query does not yield either.
        assert keeps_a_claim_whose_answer_it_cannot_read(cluster, new_gate())
        go_without("keeping an unread claim")
        assert not keeps_a_claim_whose_answer_it_cannot_read(cluster, new_gate())
    until(lambda: is_idle(worker))
    go_without("a real thread")
    until(has_no_heartbeat)
    assert not keeps_its_run(tasks.never_yields, new_gate())


def test_on_gevent_cancel_and_terminate_stop_a_task_when_it_next_waits(cluster, new_gate):
    worker = cluster.worker("-P", "gevent", concurrency=4)
    gates = new_gate(), new_gate()
    cancelled, terminated = start(tasks.writes_in_a_loop, gates[0].path), start(tasks.late, gates[1].path)
    for gate in gates:
        gate.reached()
    operations.cancel(cancelled, who="ann")
    current_app.control.revoke(str(terminated), terminate=True)
    until(lambda: is_idle(worker))
    assert Path(gates[0].path, "cleaned up").exists()
    assert [driver.attempts(run) for run in (cancelled, terminated)] == [[(1, "cancelled")]] * 2


def test_a_prefork_parent_vouches_for_a_child_that_holds_the_interpreter_and_not_for_a_dead_one(cluster, new_gate):
    worker = cluster.worker(concurrency=1)
    assert keeps_its_run(tasks.holds_the_interpreter, new_gate())

    gate = new_gate()
    killed = start(tasks.late, gate.path)
    os.kill(gate.reached()[0], signal.SIGKILL)
    until(lambda: driver.reap() or driver.attempts(killed) == [(1, "lost")])
    operations.cancel(killed, who="a test")

    gate = new_gate()  # Its replacement is forked from a parent that has threads, and can still be interrupted.
    cancelled = start(tasks.writes_in_a_loop, gate.path)
    gate.reached()
    operations.cancel(cancelled, who="ann")
    until(Path(gate.path, "cleaned up").exists)
    until(lambda: is_idle(worker))

    go_without("vouching")
    assert not keeps_its_run(tasks.holds_the_interpreter, new_gate())
