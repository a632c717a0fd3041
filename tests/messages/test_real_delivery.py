"""Real beats and workers, with default settings."""

from datetime import timedelta

import pytest
from celery import current_app
from django.db import transaction

from teei.jobs import operations
from teei.jobs.models import Attempt, Lease, Run, Ticket
from teei.stack.servers import Redis
from tests.club.models import Note
from tests.club.tasks import keyed, note, plain
from tests.faults.evidence import PROMISED, attempts, outcomes, ready
from tests.faults.tasks import gated
from tests.messages import tasks
from tests.support import driver
from tests.support.engine import entry
from tests.support.waiting import until


@pytest.fixture
def cluster(cluster):
    cluster.settings["CELERY_IMPORTS"] += [tasks.__name__]
    return cluster


def wait_until(moment):
    until(lambda: driver.now() > moment)


@pytest.mark.parametrize("guarded", [True, False])
def test_plain_tasks_that_wait_for_a_busy_worker_get_one_message_and_one_prerun_each(cluster, gate, guarded):
    names = ["a", "b", "c", "d"]
    schedule = {name: entry(timedelta(hours=1), tasks.waits, args=[gate.path]) for name in names}
    worker = cluster.worker(concurrency=1, wait=False, WITHOUT=[] if guarded else ["listing what is held"])
    ready(worker, cluster.beat(wait=False, CELERY_BEAT_SCHEDULE=schedule))
    for name in names:
        cluster.make_due(name)
    gate.reached()
    until(lambda: worker.output.count("] received") >= 4)
    waiting = Ticket.objects.filter(claimed_at=None)
    if guarded:
        wait_until(driver.now() + timedelta(seconds=10))
    else:
        until(waiting.filter(sends__gt=1).exists)
    assert (set(waiting.values_list("sends", flat=True)) == {1}) == guarded

    gate.open()
    until(lambda: Run.objects.filter(outcome="succeeded").count() == 4)
    until(lambda: (worker.output.count("] received") == 4) == guarded)
    assert Note.texts() == ["prerun"] * 4


def test_behind_thirty_thousand_runs_slots_other_jobs_and_lost_runs_start_promptly(cluster, broker, gate):
    beat = cluster.beat(wait=False, CELERY_BEAT_SCHEDULE={"often": entry(1, note)})
    _, *workers = ready(beat, cluster.worker(wait=False), cluster.worker(wait=False))
    with transaction.atomic():
        driver.store(tasks.brief, 1)
        driver.multiply(tasks.brief, 30_000)
    backlog, lengths = Attempt.objects.filter(run__job=tasks.brief.name), []

    def watch(condition):
        return until(lambda: lengths.append(broker.llen("celery")) or condition())

    watch(lambda: backlog.count() > 16)
    since, other = driver.now(), keyed.enqueue("other")
    slots = Run.objects.filter(cursor__name="often", slot__gt=since)
    watch(lambda: other.outcome and slots.filter(outcome="succeeded").count() >= 5)
    assert not slots.filter(slots__gt=2).exists()  # Three slots in a row would have waited for 3 s.
    for run in [Run.objects.get(pk=other.id), *slots.filter(outcome="succeeded")]:
        # Four processes start at most 16 a second.
        assert backlog.filter(started_at__range=(run.slot, run.started_at)).count() <= 3 * 16

    lost = gated.enqueue(gate.path)
    gate.reached()
    (doomed,) = [worker for worker in workers if worker.hostname == Ticket.objects.get(pk=lost.id).worker]
    killed_at = driver.now()
    doomed.kill()
    watch(lambda: lost.outcome)
    assert attempts(lost) == [(1, "lost"), (2, "succeeded")]
    assert Attempt.objects.get(run=lost.id, number=2).started_at - killed_at < PROMISED
    assert not Ticket.objects.filter(sent_at__lt=killed_at - timedelta(seconds=1), job=tasks.brief.name).exists()
    assert 0 < max(lengths) < 100
    assert Ticket.objects.count() > 25_000


def test_a_dead_result_backend_holds_up_only_the_task_that_needs_it(cluster, tmp_path):
    with Redis(tmp_path / "results", persist=False) as results:
        cluster.settings["CELERY_RESULT_BACKEND"] = results.url
        schedule = {"often": entry(0.5, "every_slot"), "needy": entry(timedelta(hours=1), plain)}
        ready(cluster.beat(wait=False, CELERY_BEAT_SCHEDULE=schedule), cluster.worker(wait=False))
        results.kill()
        cluster.make_due("needy")
        waiting = until(Ticket.objects.filter(job=plain.name).exclude(send_error="").first)
        assert "result backend" in waiting.send_error

        slots = Run.objects.filter(cursor__name="often", slot__gt=waiting.slot, outcome="succeeded")
        until(lambda: slots.count() >= 8)
        assert max(run.started_at - run.slot for run in slots) < timedelta(seconds=3)
        assert driver.states()[waiting.pk] == ("blocked", "unsendable")

        results.start()
        until(Run.objects.filter(pk=waiting.pk, outcome="succeeded").exists)
        assert (driver.attempts(waiting.pk), Note.texts().count("plain")) == ([(1, "succeeded")], 1)


@pytest.mark.parametrize(("guarded", "done"), [(True, 60), (False, 16)])
def test_enqueued_work_flows_with_no_owner(cluster, guarded, done):
    handles = [keyed.enqueue(number) for number in range(60)]
    cluster.worker(WITHOUT=[] if guarded else ["topping up"])
    until(lambda: Note.objects.count() >= done)
    if not guarded:
        wait_until(driver.now() + timedelta(seconds=2))
    assert outcomes(handles[:done]) == ["succeeded"] * done
    assert (Note.objects.count(), Lease.objects.exists()) == (done, False)


def test_a_worker_that_autoscales_from_no_process_gets_enough_to_grow_on(cluster, gate):
    cluster.worker("--autoscale=3,0", "--prefetch-multiplier=1")
    for _ in range(3):
        tasks.at_the_gate.enqueue(gate.path)
    until(lambda: Ticket.objects.exclude(claimed_at=None).count() == 3)


def test_a_revoked_run_ends_as_cancelled_and_its_retry_runs_under_a_new_task_id(cluster):
    cluster.worker()
    handle = keyed.using(run_after=3600).enqueue("a")
    current_app.control.revoke(str(handle.id))
    assert (outcomes([handle]), Note.texts()) == (["cancelled"], [])

    operations.retry(handle.id, who="test")
    assert (outcomes([handle]), Note.texts()) == (["succeeded"], ["a"])
    assert Attempt.objects.get().task_id not in ("", str(handle.id))
