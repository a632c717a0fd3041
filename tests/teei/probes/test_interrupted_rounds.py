"""A round on a real worker is cut off after 15 of its 30 servers."""

import threading
from collections import Counter
from datetime import timedelta

import pytest

from teei.jobs import db, operations
from teei.jobs.models import Attempt, Ticket
from teei.probes.models import Round, Snapshot
from teei.probes.tasks import finish_round, probe_round
from tests.jobs.outbox.retries import endings
from tests.jobs.outbox.servers import answer
from tests.support.waiting import until

APPS = ["django.contrib.contenttypes", "django.contrib.auth", "django_celery_beat", "jobs", "teei.probes"]


@pytest.fixture
def half_done(cluster, web, add_servers, settings):
    """The worker, the round's handle, and the event that lets the 15 stalled servers answer."""
    cluster.settings.update(INSTALLED_APPS=APPS, PROBES_ALLOW_PRIVATE=True, PROBES_SIGNING_KEYS=[])
    # No real worker takes the follow-ups, so they run only when a test says.
    cluster.settings["JOBS_TASKS"] = settings.JOBS_TASKS = {finish_round.name: {"queue": "later"}}
    add_servers(32)
    released = threading.Event()
    web.replies = [lambda handler: (int(handler.path[1:]) % 2 and released.wait(60), answer()(handler))]
    worker = cluster.worker(concurrency=1)
    handle = probe_round.enqueue()
    until(lambda: Snapshot.objects.count() == 15 and len(web.received) == 30)
    yield worker, handle, released
    released.set()


def assert_the_rest_were_probed_again_and_none_stored_twice(web):
    assert Counter(Snapshot.objects.values_list("server__name", flat=True)) == {f"Server {n}": 1 for n in range(2, 32)}
    assert Counter(seen.path for seen in web.received) == {f"/{n}": 1 + n % 2 for n in range(2, 32)}
    assert Round.objects.get().cut_short


def test_a_killed_round_is_finished_once_its_lease_has_run_out(cluster, web, half_done):
    worker, handle, released = half_done
    worker.kill()
    free_in = Ticket.objects.get(run=handle.id).lease_until - db.now()
    released.set()
    cluster.beat(wait=False)
    cluster.worker(concurrency=1, wait=False)

    until(lambda: handle.outcome and Snapshot.objects.count() == 30)
    assert_the_rest_were_probed_again_and_none_stored_twice(web)
    assert endings(handle) == ["lost", "succeeded"]
    assert free_in <= timedelta(seconds=8)


def test_a_cancelled_round_shows_as_such_and_its_follow_up_finishes_it(web, half_done, worker):
    real_worker, handle, released = half_done

    def follow_up():
        waiting = Ticket.objects.exclude(run=handle.id)
        assert waiting.get().due_at - db.now() <= timedelta(seconds=5)
        waiting.update(due_at=db.now())
        worker.drain("later")

    follow_up()
    assert len(web.received) == 30, "The round still holds its servers."

    operations.cancel(handle.id, who="a test")
    released.set()
    follow_up()
    until(lambda: "AttemptLost" in real_worker.output)

    assert_the_rest_were_probed_again_and_none_stored_twice(web)
    assert (handle.outcome, Attempt.objects.get(run=handle.id).outcome) == ("cancelled", "cancelled")
    assert not Ticket.objects.exists()
