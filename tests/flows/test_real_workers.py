"""Flows on real workers, with no beat."""

from collections import Counter

import pytest

from teei.jobs import Handle
from tests.club.models import Latch, Note
from tests.flows.helpers import children, outcomes
from tests.flows.tasks import double, held_steps, pipeline, until_stopped
from tests.support import driver
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def with_flows(cluster):
    cluster.settings["CELERY_IMPORTS"] = ["tests.flows.tasks"]


def have_begun(*names):
    return until(lambda: {f"{name} began" for name in names} <= set(Note.texts()))


def test_flows_finish_on_one_process_in_a_lane_of_one_seat(cluster):
    in_lane = {task.name: {"lane": "one"} for task in (pipeline, double)}
    cluster.worker(concurrency=1, JOBS_LANES={"one": 1}, JOBS_TASKS=in_lane)
    handles = [pipeline.enqueue(nap=1) for _ in range(3)]
    until(lambda: all(handle.outcome for handle in handles))
    assert [handle.result for handle in handles] == [12] * 3
    assert set(Counter(Note.texts()).values()) == {3}
    assert {number for handle in handles for number, _ in driver.attempts(handle.id)} == {1}


def test_a_stop_commits_the_steps_in_flight_and_a_cancel_rolls_them_back(cluster):
    cluster.worker(concurrency=4)
    stopped, cancelled, looping = held_steps.enqueue("a", "b"), held_steps.enqueue("c"), until_stopped.enqueue()
    have_begun("a", "b", "c")
    until(lambda: all(Handle(child).progress for child in children(stopped) + children(cancelled)))
    until(lambda: "began" in Note.texts())
    assert stopped.stop() and looping.stop() and cancelled.cancel()
    assert (stopped.outcome, cancelled.outcome, outcomes(cancelled)) == (None, "cancelled", ["cancelled"])
    for name in "abc":
        Latch.open(name)
    until(lambda: stopped.outcome and looping.outcome)
    assert [stopped.outcome, looping.outcome, *outcomes(stopped)] == ["cancelled"] * 4
    assert sorted(text for text in Note.texts() if "began" not in text) == ["a done", "b done", "tidied"]


def test_a_flow_goes_on_after_its_worker_is_killed_in_a_childs_step(cluster):
    doomed = cluster.worker()
    handle = held_steps.enqueue("a", "b")
    have_begun("a", "b")
    cluster.worker()
    doomed.kill()
    for name in "ab":
        Latch.open(name)
    until(lambda: handle.outcome)
    assert sorted(text for text in Note.texts() if "began" not in text) == [
        "a done",
        "a next",
        "after",
        "b done",
        "b next",
    ]
    assert driver.attempts(handle.id) == [(1, "waiting"), (1, "succeeded")]
