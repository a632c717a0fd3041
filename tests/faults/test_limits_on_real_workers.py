from django.db import transaction

from teei.jobs.models import Run
from tests.faults import tasks
from tests.faults.evidence import outcomes, ready
from tests.faults.overlap import peak
from tests.support.waiting import until


def test_each_seat_of_a_lane_is_handed_on_by_the_worker_that_frees_it(cluster):
    """No beat is running, so no run can have waited for the owner's next look."""
    ready(cluster.worker(wait=False), cluster.worker(wait=False))
    with transaction.atomic():
        for _ in range(34):  # A few spare: a message that finds the lane full at the very end does need the owner.
            tasks.laned.enqueue()
    until(lambda: Run.objects.filter(outcome="succeeded").count() >= 30)
    assert peak(tasks.laned) == 2


def test_a_run_finds_nothing_of_the_last_one_on_the_connection_that_it_reuses(cluster):
    """The second worker is the control: it does not clean up."""
    ready(
        cluster.worker("-Q", "tidy", concurrency=1, wait=False),
        cluster.worker("-Q", "untidy", concurrency=1, wait=False, WITHOUT=["cleaning"]),
    )
    for queue, is_fresh in (("tidy", True), ("untidy", False)):
        first, second = (tasks.litters.apply_async(queue=queue) for _ in range(2))
        assert outcomes([first, second]) == ["succeeded"] * 2
        assert first.result["backend"] == second.result["backend"]
        assert (first.result["found"] == second.result["found"]) == is_fresh
