"""Limits across real workers, with no beat, and through a kill."""

from datetime import timedelta

from teei.jobs.models import Attempt, Run, Ticket
from tests.chaos.audit import most_at_once, most_within
from tests.club.models import Latch, Note
from tests.limits.helpers import first_starts
from tests.limits.tasks import index, push
from tests.support.waiting import until

SECOND = timedelta(seconds=1)


def test_rates_seats_order_and_debounce_hold_across_workers_and_a_kill(cluster, lane, settings):
    lane(rate="12/s", seats_each=1, rate_each="5/s")
    cluster.settings.update(CELERY_IMPORTS=["tests.limits.tasks"], JOBS_LANES=settings.JOBS_LANES)
    doomed = cluster.worker()
    index.using(debounce="page").enqueue("held")
    until(lambda: "began" in Note.texts())
    for text in ("edit", "last edit"):
        index.using(debounce="page", priority=1).enqueue(text)
    cluster.worker()
    for customer in "abc":
        push.using(partition=customer).enqueue_many((f"{customer}{number:02}",) for number in range(15))
    until(lambda: Note.objects.count() > 10)
    doomed.kill()
    cluster.worker()
    Latch.open("held")
    until(lambda: not Ticket.objects.exists(), 60)

    assert set(Run.objects.values_list("outcome", flat=True)) == {"succeeded"}
    assert [text for text in Note.texts() if text.endswith(("held", "edit"))] == ["held", "last edit"]
    assert most_within(first_starts(run__job=push.name), SECOND) <= 12
    for customer in "abc":
        attempts = Attempt.objects.filter(run__partition=customer).order_by("started_at")
        firsts = list(attempts.filter(fence=1).values_list("run__arguments", flat=True))
        assert (len(firsts), firsts) == (15, sorted(firsts))
        assert most_within(first_starts(run__partition=customer), SECOND) <= 5
        assert most_at_once(attempts.values_list("started_at", "ended_at")) == 1
