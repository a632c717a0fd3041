from datetime import timedelta

from teei.jobs import db
from teei.jobs.models import Run, Ticket
from tests.faults import tasks
from tests.faults.evidence import attempts, effects, outcomes, ready
from tests.support.waiting import until

LEASE = 5


def test_a_healthy_run_outlives_its_lease_and_the_visibility_timeout_in_one_attempt(cluster, new_gate):
    """The first worker writes receipts, as for a plain task. The second is the control: it renews no lease."""
    cluster.settings.update(
        JOBS_TASKS={tasks.gated.name: {"lease": LEASE}},
        CELERY_BROKER_TRANSPORT_OPTIONS={
            "visibility_timeout": 1,
            "unacked_restore_interval": 1,
            "unacked_restore_throttle": 1,
        },
    )
    ready(
        cluster.beat(wait=False),
        cluster.worker("-Q", "renewing", wait=False, WITHOUT=["sparing receipts"]),
        cluster.worker("-Q", "silent", wait=False, WITHOUT=["heartbeat"]),
    )
    gate = new_gate()
    healthy, silent = (tasks.gated.apply_async([gate.path], queue=queue) for queue in ("renewing", "silent"))
    gate.reached(by=2)
    two_leases_on = Ticket.objects.get(pk=healthy.id).claimed_at + timedelta(seconds=2 * LEASE)
    until(Run.objects.filter(pk=healthy.id, duplicates__gt=0).exists)  # The broker has delivered it again.
    until(lambda: db.now() > two_leases_on and attempts(silent))
    gate.open()

    assert outcomes([healthy]) == ["succeeded"]
    assert (attempts(healthy), effects(healthy)) == ([(1, "succeeded")], [1])
    assert attempts(silent)[0] == (1, "lost")
