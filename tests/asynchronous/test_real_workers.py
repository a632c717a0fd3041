"""Async jobs on real workers, with no beat."""

from collections import Counter

import psutil
import pytest

from tests.asynchronous.tasks import busy, count_loops, hangs, held, ordinary, woken
from tests.club.models import Note
from tests.controls.helpers import go_without
from tests.support import driver
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def with_async_jobs(cluster):
    cluster.settings["CELERY_IMPORTS"] = ["tests.asynchronous.tasks"]


def ended(*handles):
    until(lambda: all(handle.outcome for handle in handles))
    return [handle.outcome for handle in handles]


def test_an_async_flow_goes_on_after_its_worker_is_killed_and_one_that_hangs_is_cut_off(cluster, gate):
    doomed = cluster.worker(concurrency=1)
    handle = held.enqueue(gate.path)
    gate.reached()
    doomed.kill()
    gate.open()
    hung = hangs.enqueue()
    cluster.worker()
    assert (ended(handle, hung), handle.result, Note.texts()) == (["succeeded", "failed"], [42], ["before", "after"])
    assert (driver.attempts(handle.id)[0], driver.attempts(hung.id)) == ((1, "lost"), [(1, "timed_out")])


@pytest.mark.parametrize("pool", ["solo", "threads", "gevent"])
def test_each_pool_runs_them_beside_ordinary_jobs_and_cancels_one(cluster, gate, pool):
    worker = cluster.worker("-P", pool, concurrency=3)
    cancelled = held.enqueue(gate.path)
    gate.reached()
    others = [each for _ in range(4) for each in (busy.enqueue(5), ordinary.enqueue())]
    if pool != "solo":
        ended(*others)
    cancelled.cancel()
    until(lambda: "tidied" in Note.texts())
    assert ended(*others) == ["succeeded"] * 8
    assert Counter(Note.texts()) == {"before": 1, "tidied": 1, "busy": 20, "ordinary": 4}

    files = psutil.Process(worker.pid).num_fds
    before = files()
    assert ended(*(busy.enqueue(0) for _ in range(20))) == ["succeeded"] * 20
    until(lambda: files() < before + 15, timeout=10, what="the loops' files to be closed")
    assert "Traceback" not in worker.output.replace("Traceback", "", 1)  # That of the cancelled run.


@pytest.mark.versions
def test_under_gevent_a_threads_result_wakes_the_loop(cluster):
    def is_woken(patience):
        ended(handle := woken.enqueue(patience))
        return handle.result

    cluster.settings["CELERY_IMPORTS"].append("tests.controls.unguarded")
    cluster.worker("-P", "gevent")
    assert is_woken(patience=30) is True
    assert ended(busy.enqueue(0)) == ["succeeded"]  # It looks an address up, in a real executor.
    go_without("waking the loop")
    assert is_woken(patience=1) is False


@pytest.mark.versions
def test_under_gevent_an_attempt_leaves_no_loop_in_memory(cluster):
    def most_are_freed():
        assert ended(*(busy.enqueue(0) for _ in range(10))) == ["succeeded"] * 10
        ended(count := count_loops.enqueue())
        return count.result < 5

    cluster.settings["CELERY_IMPORTS"].append("tests.controls.unguarded")
    cluster.worker("-P", "gevent")
    assert most_are_freed()
    go_without("ending the hub")
    assert not most_are_freed()
