"""Real processes die. No lease can run out meanwhile, so whatever is taken over was seen to be dead."""

import os
import signal
from datetime import timedelta

import psutil
import pytest

from teei.jobs.delivery.stand_in import CUT_OFF_AFTER
from teei.jobs.models import Lease, Node, Run, Ticket
from teei.stack import trees
from tests.club.tasks import flaky, keyed
from tests.faults import tasks
from tests.faults.evidence import attempts, effects, lease_of, node_of, outcomes, ready
from tests.support import driver
from tests.support.engine import SimulatedBeat, entry
from tests.support.waiting import until

FAR_OFF = "2200-01-01T00:00Z"


def watched(*members):
    """Wait until each shows its session."""
    for member in ready(*members):
        member.wait_for(node_of(member).filter(has_session=True).exists)
    return members


def kill(member):
    member.freeze()
    Ticket.objects.filter(claimed_at__isnull=False).update(lease_until=FAR_OFF, deadline=None)
    Lease.objects.filter(node__in=node_of(member)).update(expires_at=FAR_OFF)
    node = node_of(member).get()
    member.kill()
    return node


def found_dead(node):
    return until(Node.objects.filter(pk=node.pk, died_at__isnull=False).first, what=f"{node} to be found dead")


def test_with_no_owner_a_worker_takes_over_what_a_killed_one_ran_and_had_prefetched(cluster, gate):
    doomed, spare = watched(cluster.worker(wait=False), cluster.worker("-Q", "other", wait=False))
    beat = SimulatedBeat({"hourly": entry(3600, tasks.gated, args=[gate.path])})
    beat.tick(driver.now() - timedelta(seconds=3601)).tick().vanish()
    gate.reached()
    handles = [Run.objects.get(), *(tasks.gated.enqueue(gate.path) for _ in range(5))]
    gate.reached(by=2)
    until(lambda: doomed.output.count("] received") == 6)
    tasks.gated.app.control.add_consumer("celery", destination=[spare.hostname])
    until(node_of(spare).filter(queues__contains=["celery"]).exists)

    node = kill(doomed)
    gate.open()

    until(lambda: not Ticket.objects.exists())
    assert [attempts(run) for run in handles] == [[(1, "lost"), (2, "succeeded")]] * 2 + [[(1, "succeeded")]] * 4
    assert [effects(run) for run in handles] == [[2]] * 2 + [[1]] * 4
    assert found_dead(node).stopped


@pytest.mark.parametrize("guarded", [True, False])
def test_with_no_owner_a_slots_retry_is_sent_by_a_worker(cluster, guarded):
    beat = SimulatedBeat({"hourly": entry(3600, flaky, args=[1])})
    beat.tick(driver.now() - timedelta(seconds=3601)).tick().vanish()
    slot = Run.objects.get()
    driver.send_ready()
    waits = {flaky.name: {"backoff": 0.5}}
    cluster.worker(concurrency=1, JOBS_TASKS=waits, WITHOUT=[] if guarded else ["standing in"])
    until(lambda: attempts(slot))
    later = keyed.apply_async(["a"], countdown=3)  # Only the worker can send it, which it does after the retry.
    assert outcomes([later]) == ["succeeded"]
    assert attempts(slot) == [(1, "failed"), (2, "succeeded")][: 1 + guarded]


@pytest.mark.parametrize("guarded", [True, False])
def test_a_worker_sends_for_an_owner_that_alone_cannot_reach_the_broker(cluster, guarded):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"often": entry(0.5)}
    beat = cluster.beat(wait=False, CELERY_BROKER_WRITE_URL="redis+socket:///no-such-broker")
    cluster.worker(concurrency=1, WITHOUT=[] if guarded else ["doubting the owner"])
    beat.wait_for(node_of(beat).exclude(broker_error="").exists)
    term = lease_of(beat).fence
    if guarded:
        until(Run.objects.filter(origin="schedule", outcome="succeeded").exists)
    later = keyed.apply_async(["a"], countdown=0 if guarded else CUT_OFF_AFTER + 3)
    assert outcomes([later]) == ["succeeded"]
    assert Run.objects.filter(origin="schedule", started_at__isnull=False).exists() == guarded
    assert lease_of(beat).fence == term


def test_a_standby_takes_the_schedule_from_a_killed_owner(cluster):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"often": entry(0.5)}
    beats = watched(cluster.beat(wait=False), cluster.beat(wait=False))
    until(Run.objects.exists)
    owner, standby = sorted(beats, key=lambda beat: not lease_of(beat))
    kill(owner)
    since = until(lambda: lease_of(standby)).acquired_at
    until(Run.objects.filter(slot__gt=since).exists)


def test_a_killed_childs_attempt_ends_at_once_even_if_it_is_at_most_once(cluster, gate):
    cluster.worker(JOBS_TASKS={tasks.gated.name: {"at_most_once": True, "lease": 3600}})
    handle = tasks.gated.enqueue(gate.path)
    os.kill(gate.reached()[0], signal.SIGKILL)
    assert outcomes([handle]) == ["uncertain"]


def test_an_orphan_that_still_works_keeps_its_run_and_does_not_keep_its_parent_alive(cluster, gate):
    """Each worker's child is a replacement, forked while its parent's session was open. Two workers are controls."""
    lacks = {"sound": [], "mute": ["answering"], "clinging": ["disowning a session"]}
    flags = {queue: ("-Q", queue, "--max-tasks-per-child", "1") for queue in lacks}
    workers = [cluster.worker(*flags[queue], concurrency=1, wait=False, WITHOUT=lacks[queue]) for queue in lacks]
    watched(cluster.beat(wait=False), *workers)
    assert outcomes([keyed.apply_async([queue], queue=queue) for queue in lacks]) == ["succeeded"] * 3
    handles = [tasks.outlives_its_parent.apply_async([gate.path], queue=queue) for queue in lacks]
    orphans = [psutil.Process(pid) for pid in gate.reached(by=3)]
    sound, mute, clinging = (node_of(worker).get() for worker in workers)
    renewal = Ticket.objects.filter(pk=handles[1].id).values_list("renewed_at", flat=True)
    before = renewal.get()
    until(lambda: renewal.all().get() > before)  # So that its next is not due during the challenge.
    try:
        for worker in workers[::-1]:
            os.kill(worker.pid, signal.SIGKILL)
        found_dead(sound), found_dead(mute)
        until(lambda: attempts(handles[1]))
        assert Node.objects.get(pk=clinging.pk).died_at is None
        gate.open()
        assert outcomes([handles[0]]) == ["succeeded"]
    finally:
        trees.send(orphans, signal.SIGKILL)
    assert [attempts(handle) for handle in handles[:2]] == [[(1, "succeeded")], [(1, "lost")]]
