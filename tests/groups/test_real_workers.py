"""Groups on real workers, with no beat."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from teei.jobs.models import Attempt, Run, Ticket
from tests.club.models import Latch, Note
from tests.groups.tasks import batched, drained, other
from tests.health.sentry import dsn_of
from tests.jobs.outbox.servers import web_server
from tests.support import driver
from tests.support.waiting import until


@pytest.fixture
def cluster(cluster, settings):
    cluster.settings["CELERY_IMPORTS"] = ["tests.groups.tasks"]
    settings.JOBS_ARMED = []  # So that the worker finds a backlog, and no queue of messages.
    return cluster


def around(text, each_side=40):
    numbers = [str(number) for number in range(2 * each_side)]
    return [*numbers[:each_side], text, *numbers[each_side:]]


def settled():
    until(lambda: not Ticket.objects.exists(), 60)


@pytest.mark.parametrize("culprit", ["deadly", "endless"])
def test_a_run_that_ends_its_process_costs_the_others_no_attempt(cluster, culprit):
    cluster.settings["JOBS_TASKS"] = {task.name: {"attempts": 1, "time_limit": 2} for task in (drained, batched)}
    handles = {task: task.enqueue_many(zip(around(culprit, 12))) for task in (drained, batched)}
    cluster.worker()
    settled()
    assert Counter(Note.texts()) == {text: 2 for text in around(culprit, 12) if text != culprit}
    for its in handles.values():
        assert its.pop(12).outcome == "failed"
        assert {handle.outcome for handle in its} == {"succeeded"}
    assert set(Attempt.objects.values_list("number", flat=True)) == {1}
    assert Attempt.objects.exclude(outcome="succeeded").count() > 2, "No group was lost."


def test_without_that_they_fail_with_it(cluster, remove_guard):
    remove_guard("sparing a group")
    cluster.settings["JOBS_TASKS"] = {batched.name: {"attempts": 1}}
    batched.enqueue_many(zip(around("deadly", 12)))
    cluster.worker()
    settled()
    assert Run.objects.filter(outcome="failed").count() > 1


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_slow_run_holds_up_no_other_and_keeps_its_lease(cluster, pool):
    cluster.settings["JOBS_TASKS"] = {task.name: {"lease": 1} for task in (drained, batched)}
    drained.enqueue_many(zip(around("slow")))
    batched.enqueue_many(zip(["x", "slow", "y"]))
    cluster.worker("-P", pool, concurrency=3)
    until(lambda: Run.objects.filter(job=drained.name, outcome="succeeded").count() == 80)
    began = driver.now()
    until(lambda: all((t.renewed_at - began).total_seconds() > 1.5 for t in Ticket.objects.exclude(claimed_at=None)))
    Latch.open("slow")
    settled()
    assert list(Attempt.objects.values_list("outcome", flat=True).distinct().order_by()) == ["succeeded"]


@pytest.mark.parametrize("guard", [None, "vouching for a group"])
def test_a_batch_that_holds_the_interpreters_lock_keeps_its_runs(cluster, guard):
    cluster.settings["JOBS_TASKS"] = {batched.name: {"lease": 3}}
    batched.enqueue_many(zip(["a", "greedy", "b"]))
    cluster.worker(
        concurrency=1,
        WITHOUT=list(filter(None, [guard])),
        CELERY_IMPORTS=["tests.groups.tasks", "tests.support.unguarded"],
    )
    until(Attempt.objects.exists)
    assert Attempt.objects.filter(outcome="lost").exists() == bool(guard)


def test_another_job_gets_its_turn_and_a_stop_hands_the_rest_back(cluster):
    drained.enqueue_many(zip(map(str, range(20_000))))
    worker = cluster.worker(concurrency=1)
    until(lambda: Note.objects.count() > 100)
    handle = other.enqueue("other")
    until(lambda: handle.outcome)
    worker.stop()
    assert Ticket.objects.count() > 1000
    assert not Ticket.objects.exclude(claimed_at=None, started_at=None, attempt=1)
    assert Note.objects.count() == Attempt.objects.count() == Run.objects.filter(outcome="succeeded").count()


def test_a_frozen_batch_is_taken_over_and_commits_nothing_when_it_wakes(cluster):
    cluster.settings["JOBS_TASKS"] = {batched.name: {"lease": 1}}
    batched.enqueue_many(zip(["a", "slow", "b"]))
    frozen = cluster.worker(concurrency=1)
    until(lambda: Ticket.objects.filter(grouped=True).count() == 3)
    frozen.freeze()
    cluster.worker()
    until(lambda: Attempt.objects.filter(outcome="lost").count() == 3)
    Latch.open("slow")
    settled()
    frozen.thaw()
    frozen.stop()
    assert sorted(Note.texts()) == ["a", "b", "slow"]


def test_tracing_does_not_keep_runs_apart(cluster):
    with web_server() as receiver:
        cluster.settings |= {"RECEIVER": dsn_of(receiver)}
        subprocess.run([sys.executable, "-m", "tests.tenants.traced", "many"], env=cluster.environment({}), check=True)
        cluster.worker(concurrency=1, CELERY_IMPORTS=["tests.tenants.traced"])
        settled()
    traces = {
        json.loads(context)["headers"]["traceparent"] for context in Run.objects.values_list("context", flat=True)
    }
    assert (len(traces), Note.texts()) == (5, ["[0, 1, 2, 3, 4]"])
