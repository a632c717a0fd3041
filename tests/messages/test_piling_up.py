"""Slots that no worker takes do not pile up in the broker."""

from celery.schedules import crontab

from teei.jobs.models import Run
from tests.club.models import Note
from tests.faults import tasks as faulty
from tests.faults.overlap import peak
from tests.jobs.examples import minute
from tests.support.engine import SimulatedBeat, entry, ledger
from tests.support.waiting import until


def test_workers_that_were_down_for_a_hundred_slots_find_one_run_and_one_message(worker, broker):
    SimulatedBeat({"often": entry(crontab(), "note")}).run_through(minute(0), minute(100), after_each=worker.send)
    assert broker.llen("celery") == 1
    worker.drain()
    assert ledger() == [(minute(1), "superseded", 99), (minute(100), "succeeded", 1)]
    assert Note.texts() == [f"tick {minute(100).isoformat()}"]


def test_a_job_slower_than_its_schedule_never_runs_twice_at_once_unless_it_may(cluster, broker):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {
        "slow": entry(0.2, faulty.slow),
        "overlapping": entry(0.2, faulty.slow_and_overlapping),
        "no workers": entry(0.05, "note", options={"queue": "unconsumed"}),
    }
    cluster.worker(concurrency=6, wait=False)
    cluster.beat()
    until(lambda: Run.objects.filter(job=faulty.slow.name, outcome="succeeded").count() >= 6)
    until(lambda: peak(faulty.slow_and_overlapping) > 1)
    assert peak(faulty.slow) == 1
    assert Run.objects.filter(job=faulty.slow.name, skip="overlap").exists()

    # Meanwhile a hundred slots have gone by with no worker to take them.
    unserved = Run.objects.filter(cursor__name="no workers")
    until(lambda: sum(unserved.values_list("slots", flat=True)) >= 100)
    assert (unserved.filter(skip=None).count(), broker.llen("unconsumed")) == (1, 1)
