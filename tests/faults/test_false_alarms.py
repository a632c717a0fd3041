"""A live process loses its connections, or has to wait. Nothing is taken from it."""

import os
import signal
from datetime import timedelta

import dj_database_url
import pytest

from teei.jobs.models import Attempt, Lease, Node, Run
from tests.faults import tasks
from tests.faults.evidence import assert_one_run_for_each_slot, attempts, blocking, node_of, outcomes, ready
from tests.faults.test_sudden_death import found_dead, kill, watched
from tests.support import driver
from tests.support.engine import entry
from tests.support.waiting import until

OTHERS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid() AND application_name LIKE %(name)s
"""


def named(cluster, name, **options):
    database = dj_database_url.parse(cluster.database_url)
    return {"default": {**database, "OPTIONS": {"application_name": name, **options}}}


def test_lost_connections_and_a_restart_cause_no_takeover(cluster, postgres, gate):
    """A worker that is killed at the same moment shows that the challenges were made, and are over."""
    victim = {"wait": False, "DATABASES": named(cluster, "victim")}
    owner = cluster.beat(**victim)
    until(Lease.objects.exists)
    controls = [cluster.worker("-Q", "other", concurrency=1, wait=False) for _ in range(2)]
    watched(owner, cluster.beat(wait=False), cluster.worker(**victim), *controls)
    handles = [tasks.idle.enqueue(gate.path), tasks.closes_its_connections.enqueue(gate.path)]
    gate.reached(by=2)

    assert driver.sql(OTHERS, name="victim")
    found_dead(kill(controls[0]))

    dead = node_of(controls[1]).get()
    driver.disconnect()
    postgres.stop()
    controls[1].kill()
    postgres.start()
    found_dead(dead)

    gate.open()
    assert outcomes(handles) == ["succeeded"] * 2
    assert [attempts(handle) for handle in handles] == [[(1, "succeeded")]] * 2
    assert (Lease.objects.get().fence, Node.objects.filter(stopped=True).count()) == (1, 2)


def test_a_frozen_child_keeps_its_whole_lease_and_no_more(cluster, gate):
    watched(cluster.worker(JOBS_TASKS={tasks.gated.name: {"lease": 3}}))
    handle = tasks.gated.enqueue(gate.path)
    (child,) = gate.reached()
    os.kill(child, signal.SIGSTOP)
    lost = until(Attempt.objects.first)
    os.kill(child, signal.SIGCONT)
    gate.open()
    assert (lost.outcome, outcomes([handle])) == ("lost", ["succeeded"])
    assert lost.ended_at - lost.started_at > timedelta(seconds=3)


@pytest.mark.parametrize(
    ("options", "guarded"), [({}, True), ({"options": "-c lock_timeout=300"}, True), ({}, False)], ids=str
)
def test_one_owner_waits_while_a_migration_locks_the_schedule(cluster, options, guarded):
    cluster.settings.update(
        CELERY_BEAT_SCHEDULE={"often": entry(0.5)},
        DATABASES=named(cluster, "beat", **options),
        WITHOUT=[] if guarded else ["outlasting a lock"],
    )
    ready(cluster.beat(wait=False), cluster.beat(wait=False))
    until(Run.objects.exists)
    with blocking(cluster, "LOCK django_celery_beat_periodictask") as someone_is_stuck:
        someone_is_stuck()
        long_enough = driver.now() + timedelta(seconds=13)
        until(lambda: driver.now() > long_enough if guarded else Lease.objects.get().fence > 1)
    until(Run.objects.filter(slot__gt=driver.now()).exists)
    assert (Lease.objects.get().fence == 1) == guarded
    assert_one_run_for_each_slot(0.5)
