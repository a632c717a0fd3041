import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from teei.health.models import Watch
from teei.jobs import db
from teei.jobs.models import Lease, Node
from tests.health.admin import jobs
from tests.health.admin.helpers import claim, key, open_incident, schedule, url, words


def listed(response):
    return [verdict.name for verdict, *_ in response.context["rows"] if verdict.subject.periodic]


def strip_of(response, name):
    return next(strip for verdict, strip, _ in response.context["rows"] if verdict.name == name)


def test_the_worst_job_comes_first_with_its_cause_and_what_to_do(mixed, admin_client):
    page = admin_client.get(url("overview"))
    assert listed(page) == ["z-broken", "m-partial", "a-fine"]
    top = words(page).partition("Scheduler")[0]
    assert "1 critical, 1 with a warning" in top
    assert f"RuntimeError: {jobs.MARKUP}" in top
    assert page.context["rows"][0][0].advice in top
    assert "Standbys spare-beat" in words(page)


def test_a_dead_owner_is_said_once_at_the_top(settings, worker, admin_client):
    schedule(settings, worker, {"one": jobs.fine, "two": jobs.fine})
    Node.objects.filter(kind="beat").delete()
    Lease.objects.update(expires_at="2020-01-01T00:00Z", last_seen="2020-01-01T00:00Z")
    text = words(admin_client.get(url("overview")))
    assert text.partition("Scheduler")[0].count("No beat owns") == 1
    assert "Owner None" in text


@pytest.mark.parametrize(("hours", "counts"), [(6, "6: 3 succeeded, 3 skipped"), (100, "60: 58 skipped, 2 succeeded")])
def test_the_strip_counts_each_skipped_slot_and_stops_at_sixty(settings, worker, admin_client, hours, counts):
    schedule(settings, worker, {"gaps": jobs.fine}, hours=hours, away=range(2, hours - 1))
    summary = f"Last {counts}. Latest: succeeded."
    assert strip_of(admin_client.get(url("overview")), "gaps").summary == summary
    assert admin_client.get(url("overview_job", key=key("gaps"))).context["strip"].summary == summary


def test_the_strip_of_an_enqueued_job_tells_running_from_waiting_and_retrying(worker, admin_client):
    jobs.backing_off.enqueue()
    worker.drain()
    claim(jobs.backing_off.enqueue().id)
    jobs.backing_off.enqueue()
    strip = strip_of(admin_client.get(url("overview")), jobs.backing_off.name)
    assert [mark.state for mark in strip.marks] == ["retrying", "running", "waiting"]


def test_search_and_filter_take_input_as_people_type_it(mixed, admin_client):
    def found(**query):
        return listed(admin_client.get(url("overview", **query)))

    assert found(q="  Z-BROKEN ") == found(q="runtimeerror  broken") == found(show=" Failing") == ["z-broken"]
    assert found(show="attention") == ["z-broken", "m-partial"]
    assert found(show="attention", q="half") == ["m-partial"]
    assert found(show="nonsense", page="x") == found()
    assert "No job matches" in words(admin_client.get(url("overview", q="\0%")))


def test_many_tasks_are_paged_and_cost_no_more_queries_than_one(settings, worker, admin_client):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            admin_client.get(url("overview"))
        return len(captured)

    schedule(settings, worker, {"t00": jobs.partial}, hours=1)
    few = queries()
    names = [f"t{n:02}" for n in range(55)]
    schedule(settings, worker, dict.fromkeys(names, jobs.partial), hours=1)
    open_incident("cursor:0", "gone")
    assert queries() == few
    first, second = (listed(admin_client.get(url("overview", page=page))) for page in (1, 2))
    assert (len(first), first + second) == (50, names)


def test_it_says_when_nobody_would_be_alerted(worker, admin_client):
    def warned():
        return "No watchdog is running" in words(admin_client.get(url("overview")))

    assert warned()
    Watch.objects.create(deployment="default", last_pass=db.now())
    assert not warned()
    Watch.objects.update(last_pass=db.now() - 2 * Watch.ALIVE_FOR)
    assert warned()


def test_an_unhealthy_peer_is_not_hidden_behind_healthy_jobs(settings, worker, admin_client):
    schedule(settings, worker, {"one": jobs.fine}, hours=1)
    assert "Nothing needs attention" in words(admin_client.get(url("overview")))
    open_incident("peer:x", "Peer x", cause="peer")
    text = words(admin_client.get(url("overview")))
    assert "Peer x failed." in text
    assert "Nothing needs attention" not in text
