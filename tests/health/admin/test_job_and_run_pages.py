from datetime import timedelta
from uuid import uuid4

import pytest
from django.db.models import F

from teei.health.admin import flower, plots
from teei.jobs import operations
from teei.jobs.models import Attempt, Cursor, Run
from teei.jobs.models.sweeps import Sweep
from tests.club.models import Member
from tests.health.admin import jobs
from tests.health.admin.helpers import claim, key, latest, lose, open_incident, schedule, url, words


def test_a_job_is_found_by_any_of_its_keys(mixed, admin_client):
    row = Cursor.objects.get(name="z-broken").periodic_task_id
    for each in (key("z-broken"), f"row:{row}", "entry:z-broken", f"job:{jobs.broken.name}"):
        assert admin_client.get(url("overview_job", key=each)).context["title"] == "z-broken"
    for missing in ("", "cursor:0", "row:None", "job:", "nonsense"):
        assert admin_client.get(url("overview_job", key=missing)).status_code == 404


def test_a_failing_job_links_to_its_failed_run_and_lists_its_incidents(mixed, admin_client):
    open_incident(key("z-broken"), "Its own")
    open_incident("owner", "A shared one", affected=["z-broken"])
    open_incident("broker", "Another job's", affected=["a-fine"])
    page = admin_client.get(url("overview_job", key=key("z-broken")))
    assert page.context["culprit"] == latest("z-broken")
    assert "3 runs ended badly" in words(page)
    assert [incident.name for incident in page.context["incidents"]] == ["A shared one", "Its own"]


def test_running_time_is_the_longest_attempt_and_is_plotted_against_the_limit(mixed, admin_client):
    slow = Attempt.objects.filter(run=latest("z-broken"))
    slow.update(ended_at=F("started_at") + timedelta(seconds=45))
    running, waiting = admin_client.get(url("overview_job", key=key("z-broken"))).context["plots"]
    assert "longest 45 s: 75% of the limit" in running.summary
    heights = [100 - float(each.y[:-1]) for each in (running.points[0], running.points[-1], running.limit)]
    assert 0 <= heights[0] < heights[1] < heights[2] <= 100
    assert len(waiting.points) == 3


@pytest.mark.parametrize("values", [[0], [0, 0.0004], [1, 1], [3e7, 0.002], [1e9]])
@pytest.mark.parametrize("limit", [None, 0, 900])
def test_every_point_is_inside_its_plot(values, limit):
    timed = plots.times("", [(None, value) for value in values], limit, "limit")
    counted = plots.backlog([(None, int(value)) for value in values])
    assert all(0 <= float(each.y[:-1]) <= 100 for plot in (timed, counted) for each in (*plot.points, *plot.ticks))


def test_a_duplicate_message_is_counted_on_both_pages(worker, admin_client):
    run = jobs.fine.enqueue()
    message = worker.fetch()
    for _ in range(3):
        worker.deliver(message)
    for address in (url("run_change", run.id), url("overview_job", key=f"job:{jobs.fine.name}")):
        assert "Duplicates suppressed2" in words(admin_client.get(address))


def test_a_sweep_shows_its_counts_its_bad_rows_and_its_backlog(settings, worker, admin_client):
    members = Member.objects.bulk_create(Member(name=name) for name in ["", "bad", *[""] * 6])
    schedule(settings, worker, {"walk": jobs.walk}, hours=2)
    text = words(admin_client.get(url("run_change", latest("walk").pk)))
    assert "4 done0 already done1 failed3 left over" in text
    assert f"Row {members[1].pk}: ValueError" in text
    backlog = admin_client.get(url("overview_job", key=key("walk"))).context["plots"][-1]
    assert [point.text for point in backlog.points] == ["3 left over"] * 2


def test_a_run_shows_each_attempt_its_traceback_and_its_task_in_flower(mixed, admin_client, settings):
    settings.HEALTH_FLOWER_URL = "https://me:hunter2@flower.invalid/"
    run = latest("z-broken")
    page = admin_client.get(url("run_change", run.pk))
    assert [(leg.number, leg.state) for leg in page.context["legs"]] == [(1, "failed"), (2, "failed")]
    assert "raise RuntimeError(MARKUP)" in words(page)
    for attempt in Attempt.objects.filter(run=run):
        assert f'href="https://flower.invalid/task/{attempt.task_id}"' in page.text
    assert "hunter2" not in page.text


@pytest.mark.parametrize(
    ("setting", "link"),
    [
        (" HTTP://u:p@ss@host:5555/flower/?token=x#y\n", "http://host:5555/flower/task/t"),
        ("/flower", "/flower/task/t"),
        ("http://[::1]:5555", "http://[::1]:5555/task/t"),
        *((bad, "") for bad in (None, "", "javascript:x", "u:p@host", "http://u:12/34@host", "http://u:p#w@host")),
        ("http://u:12#34@host", ""),
    ],
)
def test_no_spelling_of_flowers_url_shows_a_login(settings, setting, link):
    settings.HEALTH_FLOWER_URL = setting
    assert flower.task_url("t") == link


def test_a_run_offers_only_what_can_be_done_to_it(worker, admin_client):
    def offered(run):
        page = admin_client.get(url("run_change", run.id))
        return [name for name in ("retry", "settle", "cancel") if url(f"run_{name}") in page.text]

    done, failed, retrying = jobs.fine.enqueue(), jobs.broken.enqueue(), jobs.backing_off.enqueue()
    worker.drain()
    running, uncertain = jobs.fine.enqueue(), jobs.payout.enqueue()
    claim(running.id)
    lose(uncertain.id)
    assert offered(done) == []
    assert offered(failed) == offered(uncertain) == ["retry", "settle"]
    assert offered(retrying) == ["retry", "cancel"]
    assert offered(running) == ["cancel"]
    assert "Find out whether its outside work happened" in words(admin_client.get(url("run_change", uncertain.id)))


def test_a_run_links_to_its_parent_and_children_and_shows_the_log(worker, admin_client):
    parent = jobs.fan_out.enqueue()
    worker.drain()
    children = Run.objects.filter(parent=parent.id)
    page = admin_client.get(url("run_change", parent.id))
    assert sum(url("run_change", child.pk) in page.text for child in children) == 3
    assert url("run_change", parent.id) in admin_client.get(url("run_change", children[0].pk)).text
    Run.objects.filter(pk=parent.id).delete()
    assert "has been pruned" in words(admin_client.get(url("run_change", children[0].pk)))

    waiting = jobs.fine.enqueue()
    operations.cancel(waiting.id, who="ada", why="not tonight")
    assert "ada Cancel not tonight" in words(admin_client.get(url("run_change", waiting.id)))


def test_skipped_slots_and_missing_runs_have_pages_that_say_so(settings, worker, admin_client):
    schedule(settings, worker, {"gaps": jobs.fine}, hours=5, away=(1, 2, 3))
    skipped = Run.objects.get(outcome="skipped")
    text = words(admin_client.get(url("run_change", skipped.pk)))
    assert "3 slots" in text
    assert skipped.reason in text
    assert admin_client.get(url("run_change", uuid4())).status_code == 404


def test_a_sweep_under_way_is_not_drawn_as_complete(worker, admin_client):
    run = jobs.walk.enqueue()
    claim(run.id)
    Sweep.objects.create(run_id=run.id, model="club.Member", done=40)
    page = admin_client.get(url("run_change", run.id))
    assert "Under way" in words(page)
    assert "40 done" in words(page)
    assert "left over" not in page.text
