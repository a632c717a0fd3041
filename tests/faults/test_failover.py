"""The owner dies, or stops. All with default settings, and under a router that sends every read elsewhere."""

from datetime import timedelta

import dj_database_url

from teei.jobs import db
from teei.jobs.models import Attempt, Run
from tests.faults import tasks
from tests.faults.evidence import PROMISED, assert_one_run_for_each_slot, lease_of, node_of, outcomes, ready
from tests.support.engine import entry
from tests.support.waiting import until


def test_a_standby_takes_over_from_a_dead_owner_and_from_one_that_stops(cluster, postgres):
    cluster.settings.update(
        CELERY_BEAT_SCHEDULE={"often": entry(0.5)},
        # A replica that lags as far as one can: it has no tables yet, so any read of ours that went there would fail.
        DATABASES={
            "default": dj_database_url.parse(cluster.database_url),
            "replica": dj_database_url.parse(postgres.url),
        },
        DATABASE_ROUTERS=["tests.faults.replica.ReadsGoToTheReplica"],
        JOBS_TASKS={tasks.reads.name: {"attempts": 1}},
    )
    *beats, _ = ready(*(cluster.beat(wait=False) for _ in range(3)), cluster.worker(wait=False))

    def next_owner():
        owner = until(lambda: next(filter(lease_of, beats), None))
        beats.remove(owner)
        lease = lease_of(owner)
        until(Run.objects.filter(slot__gt=lease.acquired_at, outcome="succeeded").exists)
        return owner, lease.acquired_at

    first, _ = next_owner()
    died_at = db.now()
    first.kill()
    second, since = next_owner()
    assert since - died_at < PROMISED

    node = node_of(second)
    second.stop()
    _, since = next_owner()
    assert node.get().stopped
    assert since - node.get().last_seen < timedelta(seconds=2)
    assert_one_run_for_each_slot(0.5)

    own_read = tasks.reads.enqueue()  # The router is in force.
    assert outcomes([own_read]) == ["failed"]
    assert "does not exist" in Attempt.objects.get(run_id=own_read.id).reason
