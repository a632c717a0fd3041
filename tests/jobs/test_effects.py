"""A key and its effect commit together, and only while the attempt holds its run."""

import pytest
from celery.schedules import crontab

from teei.jobs import job, operations
from teei.jobs.errors import AttemptLost
from teei.jobs.models import Key, Run
from tests.club import tasks
from tests.club.models import Note
from tests.support.engine import SimulatedBeat, entry


@job(backoff=0)
def throws_after_its_key(run):
    def effect():
        if run.attempt == 1:
            raise RuntimeError("right after the key")
        Note.write("sent")

    run.once("booking:1", effect)


@job(backoff=0)
def commits_its_key_first(run):
    if run.once("booking:1", lambda: None):
        if run.attempt == 1:
            raise RuntimeError("right after the key")
        Note.write("sent")


@job
def cancelled_midway(run, then):
    operations.cancel(run.id, who="test")
    try:
        if then == "enqueue":
            tasks.keyed.enqueue("child")
        else:
            run.once("late", Note.write, "late")
    except Exception:
        Note.write("swallowed")


@job(backoff=0)
def calls_out(run):
    Note.write(f"{run.idempotency_key('charge', 7)} {run.idempotency_key('refund', 7)}")
    if run.attempt == 1:
        raise TimeoutError


@job(attempts=1)
def window(run):
    Note.write(f"{run.last_success and run.last_success.hour}-{run.slot.hour}")
    if run.slot.hour == 12:
        raise RuntimeError
    if run.slot.hour == 13:
        run.degrade("half done")


@pytest.mark.parametrize(("task", "effects"), [(throws_after_its_key, 1), (commits_its_key_first, 0)])
def test_a_throw_after_the_key_loses_no_effect_unless_the_key_commits_first(worker, task, effects):
    task.enqueue()
    assert worker.run_due() == ["failed", "succeeded"]
    assert (Key.objects.count(), Note.objects.count()) == (1, effects)


def effects_of_two_runs_with_one_key():
    return [tasks.keyed("a"), tasks.keyed("a")], Note.texts()


def test_a_key_takes_effect_once(db):
    assert effects_of_two_runs_with_one_key() == ([True, False], ["a"])


def test_without_its_constraint_a_key_takes_effect_twice(db, remove_guard):
    remove_guard("unique keys")
    assert effects_of_two_runs_with_one_key() == ([True, True], ["a", "a"])


def test_a_stale_attempt_commits_nothing_even_if_it_catches_errors(db):
    with pytest.raises(AttemptLost):
        cancelled_midway("once")
    assert (Note.texts(), Run.objects.get().outcome) == ([], "cancelled")


def test_without_the_fence_a_stale_attempt_commits(db, remove_guard):
    remove_guard("fence")
    with pytest.raises(AttemptLost):
        cancelled_midway("once")
    assert Note.texts() == ["late"]


def test_a_stale_attempt_enqueues_nothing(db):
    with pytest.raises(AttemptLost):
        cancelled_midway("enqueue")
    assert Run.objects.count() == 1


def test_an_idempotency_key_is_the_same_on_every_attempt_and_no_other_run(worker):
    calls_out.enqueue()
    worker.run_due()
    calls_out.enqueue()
    worker.run_due()
    first, retry, other_run, _ = Note.texts()
    assert first == retry
    assert len({*first.split(), *other_run.split()}) == 4


def test_last_success_leaves_no_hole_after_a_failed_or_degraded_run(worker):
    beat = SimulatedBeat({"hourly": entry(crontab(0), window)})
    beat.run_through("2026-03-02 09:59", "2026-03-02 10:00", after_each=worker.run_due)
    for hour in range(11, 16):
        beat.tick(f"2026-03-02 {hour}:00")
        worker.run_due()
    operations.retry(Run.objects.get(outcome="failed").pk, who="test")
    worker.run_due()
    assert Note.texts() == ["None-10", "10-11", "11-12", "11-13", "11-14", "14-15", "11-12"]
