"""A worker freezes with five runs in hand, loses each in another way, and wakes."""

import pytest

from teei.jobs import operations
from teei.jobs.models import Ticket
from tests.faults import tasks
from tests.faults.evidence import attempts, effects, outcomes, ready
from tests.support.waiting import until

WAYS = {
    "between transactions": tasks.gated,
    "in a transaction": tasks.gated_inside,
    "holding an uncommitted key": tasks.gated_inside_once,
    "on its last attempt": tasks.last_chance,
    "cancelled": tasks.gated_inside,
}


@pytest.fixture
def freeze_and_thaw(cluster, gate):
    def scenario(*, without=(), thaw_when):
        short_leases = {task.name: {"lease": 3} for task in WAYS.values()}
        cluster.settings["CELERY_IMPORTS"].append("tests.controls.unguarded")
        only_the_fence = {"WITHOUT": without, "WITHOUT_CONTROLS": ["interrupting"]}
        sleeper = cluster.worker(concurrency=len(WAYS), JOBS_TASKS=short_leases, **only_the_fence)
        runs = {way: task.enqueue(gate.path) for way, task in WAYS.items()}
        gate.reached(by=len(WAYS))
        sleeper.freeze()
        operations.cancel(runs["cancelled"].id, who="a test")
        ready(cluster.beat(wait=False), cluster.worker(concurrency=3, wait=False))
        until(thaw_when)
        gate.open()
        sleeper.thaw()
        sleeper.stop()  # It finishes what it was doing first.
        assert outcomes(runs.values()) == ["succeeded", "succeeded", "succeeded", "failed", "cancelled"]
        return runs

    return scenario


def test_a_thawed_worker_commits_nothing_and_held_up_no_takeover(freeze_and_thaw):
    runs = freeze_and_thaw(thaw_when=lambda: not Ticket.objects.exists())

    assert [effects(run) for run in runs.values()] == [[2], [2], [2], [], []]
    assert [attempts(run) for run in runs.values()] == [
        *[[(1, "lost"), (2, "succeeded")]] * 3,
        [(1, "lost")],
        [(1, "cancelled")],
    ]


def test_without_the_fence_it_commits_everything_and_its_key_blocks_the_next_attempt(freeze_and_thaw):
    def only_the_keyed_run_is_left():
        left = Ticket.objects.values_list("job", "attempt", "fence")
        return list(left) == [(tasks.gated_inside_once.name, 2, 3)]

    runs = freeze_and_thaw(without=["fence"], thaw_when=only_the_keyed_run_is_left)

    assert [effects(run) for run in runs.values()] == [[1, 2], [1, 2], [1], [1], [1]]
