from datetime import timedelta

import kombu

from teei.jobs.models import Run, Ticket
from tests.faults import tasks
from tests.faults.evidence import attempts, effects, outcomes, ready
from tests.support import driver
from tests.support.waiting import until

LEASE = 5


def test_a_healthy_run_outlives_its_lease_and_the_visibility_timeout_in_one_attempt(cluster, new_gate):
    """The first worker writes receipts, as for a plain task. The second is the control: it renews no lease."""
    cluster.settings["JOBS_TASKS"] = {tasks.gated.name: {"lease": LEASE}}
    ready(
        cluster.beat(wait=False),
        cluster.worker("-Q", "renewing", wait=False, WITHOUT=["sparing receipts"]),
        cluster.worker("-Q", "silent", wait=False, WITHOUT=["heartbeat", "vouching"]),
    )
    gate = new_gate()
    healthy, silent = (tasks.gated.apply_async([gate.path], queue=queue) for queue in ("renewing", "silent"))
    gate.reached(by=2)
    two_leases_on = Ticket.objects.get(pk=healthy.id).claimed_at + timedelta(seconds=2 * LEASE)
    with kombu.Connection(cluster.redis_url, transport_options={"visibility_timeout": 0}) as connection:
        connection.default_channel.qos.restore_visible(interval=1)  # As any worker does once that timeout has passed.
    until(Run.objects.filter(pk=healthy.id, duplicates__gt=0).exists)
    until(lambda: driver.now() > two_leases_on and attempts(silent))
    gate.open()

    assert outcomes([healthy]) == ["succeeded"]
    assert (attempts(healthy), effects(healthy)) == ([(1, "succeeded")], [1])
    assert attempts(silent)[0] == (1, "lost")
