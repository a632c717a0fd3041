"""A key and its effect commit together, and only while the attempt holds its run."""

from datetime import UTC, date, datetime
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from celery.schedules import crontab
from django.db import connection

from teei.jobs import fence, job, keys, operations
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
    assert worker.drain() == ["FAILURE", "SUCCESS"]
    assert (Key.objects.count(), Note.objects.count()) == (1, effects)


def effects_of_two_runs_with_one_key():
    return [tasks.keyed("a"), tasks.keyed("a")], Note.texts()


def test_a_key_takes_effect_once(db):
    assert effects_of_two_runs_with_one_key() == ([True, False], ["a"])


def test_without_its_constraint_a_key_takes_effect_twice(db):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE teei_jobs_key DROP CONSTRAINT teei_jobs_key_pkey")
    assert effects_of_two_runs_with_one_key() == ([True, True], ["a", "a"])


def test_a_stale_attempt_commits_nothing_even_if_it_catches_errors(db):
    with pytest.raises(AttemptLost):
        cancelled_midway("once")
    assert (Note.texts(), Run.objects.get().outcome) == ([], "cancelled")


def test_without_the_fence_a_stale_attempt_commits(db, monkeypatch):
    monkeypatch.setattr(fence, "HELD", "WITH held AS (SELECT 1)")
    with pytest.raises(AttemptLost):
        cancelled_midway("once")
    assert Note.texts() == ["late"]


def test_a_stale_attempt_enqueues_nothing(db):
    with pytest.raises(AttemptLost):
        cancelled_midway("enqueue")
    assert Run.objects.count() == 1


def test_an_idempotency_key_is_the_same_on_every_attempt_and_no_other_run(worker):
    calls_out.enqueue()
    worker.drain()
    calls_out.enqueue()
    worker.drain()
    first, retry, other_run, _ = Note.texts()
    assert first == retry
    assert len({*first.split(), *other_run.split()}) == 4


def test_last_success_leaves_no_hole_after_a_failed_or_degraded_run(worker):
    beat = SimulatedBeat({"hourly": entry(crontab(0), window)})
    beat.run_through("2026-03-02 09:59", "2026-03-02 10:00", after_each=worker.drain)
    for hour in range(11, 16):
        beat.tick(f"2026-03-02 {hour}:00")
        worker.drain()
    operations.retry(Run.objects.get(outcome="failed").pk, who="test")
    worker.drain()
    assert Note.texts() == ["None-10", "10-11", "11-12", "11-13", "11-14", "14-15", "11-12"]


def test_keys_of_one_fact_are_equal_and_others_apart():
    noon = datetime(2026, 7, 1, 12, tzinfo=UTC)
    assert keys.effect(noon) == keys.effect(noon.astimezone(ZoneInfo("Asia/Tokyo")))
    assert keys.effect((7, date(2026, 7, 1))) == keys.effect("7:2026-07-01")
    assert len({keys.effect(("a:b", "c")), keys.effect(("a", "b:c")), keys.effect("x", "sweep"), keys.effect("x")}) == 4
    assert keys.enqueued("x") != keys.effect("x")


def test_the_recipe_of_stored_keys_never_changes():
    assert UUID(keys.effect("booking:1")) == UUID("5e275d52728f703c1d43e716330f8ada")


@pytest.mark.parametrize("key", [None, "", (), Note(), 1.5, {"a"}])
def test_a_key_whose_text_could_vary_is_refused(key):
    with pytest.raises(TypeError, match="business fact"):
        keys.effect(key)
