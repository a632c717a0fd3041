"""A lane that is at its limit is told from one that is stuck."""

from datetime import timedelta

import pytest
from django.db.models import F

from teei.jobs.models import Ticket
from teei.jobs.reports import limits
from tests.health.admin.helpers import url, words
from tests.health.scene import gist
from tests.limits.conftest import lane  # noqa: F401
from tests.limits.tasks import push
from tests.support import driver

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)
AT_LIMIT = "lane_at_limit"


@pytest.fixture
def two_of_five(scene, lane):  # noqa: F811
    def run(**limit):
        lane(**limit)
        scene.start(now := driver.now())
        push.using(partition="<b>acme</b>").enqueue_many(zip("abcde"))
        assert len(scene.worker.run_due()) == 2
        return now

    return run


@pytest.mark.parametrize(
    ("limit", "sentence"),
    [("rate", "at its rate of 2/d, and needs at least 1 d 12 h for the 3 runs"), ("rate_each", "gets only 2/d")],
)
def test_a_lane_at_its_limit_is_shown_then_alerted_and_is_stuck_once_it_could_go_on(
    scene, two_of_five, limit, sentence
):
    now = two_of_five(**{limit: "2 a day"})
    verdict = scene.verdict(push, now + 10 * MINUTE)
    assert (gist(verdict), sentence in verdict.reason) == (("healthy", "warning", AT_LIMIT), True)
    for later, is_quiet in ((10 * MINUTE, True), (2 * HOUR, False)):
        assert [(each.name, each.quiet) for each in scene.assess(now + later).concerns()] == [("Lane crm", is_quiet)]
    assert gist(scene.verdict(push, now + 25 * HOUR)) == ("overdue", "critical", "workers_busy")


def test_a_lane_at_its_limit_does_not_hide_that_no_worker_is_left(scene, two_of_five):
    now = two_of_five(rate="2/d")
    scene.stop_workers()
    assert scene.verdict(push, now + 10 * MINUTE).cause == "no_worker"


@pytest.mark.parametrize(("is_claimed", "cause"), [(True, AT_LIMIT), (False, "workers_busy")])
def test_a_partitions_seat_is_a_limit_only_while_it_is_used(scene, lane, is_claimed, cause):  # noqa: F811
    lane(seats_each=1)
    scene.start(now := driver.now())
    first, _ = push.using(partition="acme").enqueue_many(zip("ab"))
    if is_claimed:
        driver.start(first.id, push)
        Ticket.objects.update(lease_until=F("lease_until") + HOUR)
    assert scene.verdict(push, now + 10 * MINUTE).cause == cause


def test_the_overview_shows_the_limit_and_the_busiest_partitions(two_of_five, admin_client):
    two_of_five(rate="2/d", seats_each=1)
    push.using(partition="initech").enqueue("x")
    shown = admin_client.get(url("overview"))
    assert "crm at its limit of 2/d" in words(shown)
    assert [(each.name, each.waiting) for each in shown.context["partitions"]] == [("<b>acme</b>", 3), ("initech", 1)]
    assert b"<b>acme" not in shown.content


def test_among_very_many_runs_the_busiest_partition_is_estimated(db, lane, monkeypatch):  # noqa: F811
    push.using(partition="acme").enqueue_many([("x",)] * 6000)
    pages = driver.sql("SELECT pg_relation_size('teei_jobs_ticket') / 8192 AS pages")[0]["pages"]
    monkeypatch.setattr(limits, "PAGES", pages // 2)
    (busiest,) = limits.busiest_partitions(driver.now())
    assert (busiest.is_estimate, 4000 < busiest.waiting < 8000) == (True, True)
