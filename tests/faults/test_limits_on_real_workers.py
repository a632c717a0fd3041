from teei.jobs import db
from teei.jobs.models import Attempt, Run
from tests.chaos.audit import most_at_once
from tests.faults import tasks
from tests.faults.evidence import outcomes, ready
from tests.support.engine import entry
from tests.support.waiting import until


def peak(task):
    return most_at_once(Attempt.objects.filter(run__job=task.name).values_list("started_at", "ended_at"))


def test_each_seat_of_a_lane_is_handed_on_by_the_worker_that_frees_it(cluster):
    """No beat is running, so no run can have waited for the owner's next look."""
    ready(cluster.worker(wait=False), cluster.worker(wait=False))
    with db.atomic():
        for _ in range(34):  # A few spare: a message that finds the lane full at the very end does need the owner.
            tasks.laned.enqueue()
    until(lambda: Run.objects.filter(outcome="succeeded").count() >= 30)
    assert peak(tasks.laned) == 2


def test_a_job_slower_than_its_schedule_never_runs_twice_at_once_unless_it_may(cluster, broker):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {
        "slow": entry(0.2, tasks.slow),
        "overlapping": entry(0.2, tasks.slow_and_overlapping),
        "no workers": entry(0.05, "note", options={"queue": "unconsumed"}),
    }
    cluster.worker(concurrency=6, wait=False)
    cluster.beat()
    until(lambda: Run.objects.filter(job=tasks.slow.name, outcome="succeeded").count() >= 6)
    until(lambda: peak(tasks.slow_and_overlapping) > 1)
    assert peak(tasks.slow) == 1
    assert Run.objects.filter(job=tasks.slow.name, skip="overlap").exists()

    # Meanwhile a hundred slots have gone by with no worker to take them.
    unserved = Run.objects.filter(cursor__name="no workers")
    until(lambda: sum(unserved.values_list("slots", flat=True)) >= 100)
    assert (unserved.filter(skip=None).count(), broker.llen("unconsumed")) == (1, 1)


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
