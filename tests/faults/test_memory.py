"""What Celery would keep of each message, a worker lets go of. `benchmarks.growth` measures the sum."""

from celery import current_app

from tests.club.tasks import keyed
from tests.faults.evidence import outcomes, ready
from tests.support.waiting import until


def cancelled_timers(member):
    (reply,) = current_app.control.broadcast("cancelled_timers", destination=[member.hostname], reply=True, timeout=30)
    return reply[member.hostname]


def test_the_time_limit_of_a_finished_run_is_not_kept_until_it_would_have_passed(cluster):
    """The first worker is the control. It finishes first, and so has longer to drop them."""
    keeping, dropping = ready(
        cluster.worker("-Q", "keeping", concurrency=1, wait=False, WITHOUT=["dropping timers"]),
        cluster.worker("-Q", "dropping", concurrency=1, wait=False),
    )
    for queue in ("keeping", "dropping"):
        assert outcomes([keyed.apply_async([f"{queue} {n}"], queue=queue) for n in range(10)]) == ["succeeded"] * 10
    until(lambda: cancelled_timers(dropping) == 0)
    assert cancelled_timers(keeping) >= 10
