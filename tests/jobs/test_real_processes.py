"""The whole path, from a beat through Redis to a worker."""

from datetime import timedelta
from itertools import pairwise

from teei.jobs.models import Attempt, Lease, Node, Run
from tests.club import tasks
from tests.club.models import Note
from tests.support.waiting import until


def test_two_beats_make_one_run_for_each_of_sixty_slots(cluster):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"often": {"task": tasks.every_slot.name, "schedule": 0.1}}
    beats = [cluster.beat(wait=False), cluster.beat(wait=False)]
    cluster.worker()
    until(lambda: Node.objects.filter(kind="beat").count() == 2)
    first = until(Run.objects.filter(job=tasks.every_slot.name).order_by("slot").first)
    both_up = max(first.slot, Node.objects.filter(kind="beat").latest("started_at").started_at)
    runs = Run.objects.filter(slot__gt=both_up, slot__lte=both_up + timedelta(seconds=6)).order_by("slot")
    until(lambda: Run.objects.filter(slot__gt=both_up + timedelta(seconds=6), outcome="succeeded").exists())

    assert [run.outcome for run in runs] == ["succeeded"] * 60
    assert {b.slot - a.slot for a, b in pairwise(runs)} == {timedelta(seconds=0.1)}
    assert sorted("owns the schedule. Standing by" in beat.output for beat in beats) == [False, True]


def test_killing_beat_just_after_a_slot_never_repeats_it(cluster):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"hourly": {"task": tasks.note.name, "schedule": 3600}}
    cluster.worker()
    first = cluster.beat()
    cluster.make_due("hourly")
    until(Run.objects.exists)
    first.kill()
    for restart in range(3):
        Lease.objects.update(expires_at=Lease.objects.get().last_seen)  # Spares the test three waits for a lease.
        beat = cluster.beat()
        until(lambda: Run.objects.get().outcome)
        seen = until(Lease.objects.filter(fence=restart + 2).first).acquired_at
        until(Lease.objects.filter(last_seen__gt=seen + timedelta(seconds=0.9)).exists)
        beat.kill()
    assert (Run.objects.count(), Note.objects.count()) == (1, 1)


def test_a_failure_is_retried_by_the_owner(cluster):
    cluster.beat(wait=False)
    cluster.worker()
    handle = tasks.flaky.enqueue(2)
    assert until(lambda: handle.outcome) == "succeeded"
    assert [(a.number, a.outcome) for a in Attempt.objects.all()] == [(1, "failed"), (2, "failed"), (3, "succeeded")]
    assert {attempt.task_id for attempt in Attempt.objects.all()} == {str(handle.id)}


def test_an_unarmed_beat_says_so_once_and_touches_nothing(cluster):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"often": {"task": tasks.note.name, "schedule": 0.1}}
    beat = cluster.beat(wait=False, JOBS_ARMED=None)
    beat.wait_for(lambda: beat.log.exists() and "JOBS_ARMED arms nothing" in beat.output)
    beat.stop()
    assert beat.output.count("JOBS_ARMED") == 1
    assert (Lease.objects.count(), Node.objects.count(), Run.objects.count()) == (0, 0, 0)
