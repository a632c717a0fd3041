from datetime import timedelta

import pytest
from celery.schedules import crontab

from teei.jobs.models import Action, Pause, Run
from tests.club.models import Note
from tests.support import driver
from tests.support.engine import at, ledger

from .helpers import TASKS, act, entry, pin, submit, url

pytestmark = pytest.mark.django_db


def test_run_selected_tasks_goes_through_the_ledger(admin_client, worker):
    pin(digest=entry(), legacy=entry(task="plain", args=["by hand"]))
    assert "Queued a run of digest, legacy." in act(admin_client, "run_tasks", "digest", "legacy", index=0).text
    worker.run_due()
    assert list(Run.objects.values_list("origin", "outcome")) == [("manual", "succeeded")] * 2
    assert "by hand" in Note.texts()
    assert Action.objects.filter(verb="run", who="admin").count() == 2


def test_a_disarmed_task_is_not_run_and_the_page_says_why(admin_client, settings):
    pin(digest=entry())
    settings.JOBS_ARMED = []
    assert "JOBS_ARMED does not arm here" in act(admin_client, "run_tasks", "digest", index=0).text
    assert not Run.objects.exists()


def test_pausing_a_selection_asks_first_and_then_skips_slots_until_the_time(admin_client):
    beat = pin(digest=entry(crontab(0)), other=entry(task="plain"))
    question = act(admin_client, "pause_tasks", "digest", index=0)
    assert not Pause.objects.exists()
    first = driver.now().replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
    answer = {"until": f"{first + timedelta(minutes=30):%Y-%m-%dT%H:%M}", "why": "Provider is down", "_apply": "Pause"}
    admin_client.post(TASKS, {**dict(question.context["selection"]), **answer})
    page = admin_client.get(url("digest"))
    assert "Paused by admin" in page.text
    assert "Provider is down" in page.text
    assert page.context["firings"] == [first + timedelta(hours=1)]
    beat.tick(first).tick(first + timedelta(hours=1))
    assert ledger("digest")[-2:] == [(first, "paused", 1), (first + timedelta(hours=1), None, 1)]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [({"why": ""}, "is required"), ({"until": "2020-01-01T00:00"}, "already passed"), ({"until": "1/2"}, "not a time")],
)
def test_a_pause_that_makes_no_sense_is_refused(admin_client, answer, reason):
    pin(digest=entry())
    assert reason in admin_client.post(url("digest", "pause"), {"_apply": "Pause", "why": "x", **answer}).text
    assert not Pause.objects.exists()


def test_one_refusal_does_not_stop_the_rest_of_a_selection(admin_client):
    pin(digest=entry(), other=entry(task="plain"))
    act(admin_client, "pause_tasks", "other", _apply="Pause", why="x")
    page = act(admin_client, "resume_tasks", "digest", "other", _apply="Resume").text
    assert "Resumed other." in page
    assert "digest is not paused." in page.lower()
    assert not Pause.reaching_past(driver.now()).exists()


def test_a_group_is_paused_and_resumed(admin_client):
    pin(digest=entry())
    admin_client.post(f"{TASKS}groups/pause/?group=default", {"_apply": "Pause", "why": "Migration"})
    assert "Its group, default, was paused by admin" in admin_client.get(url("digest")).text
    assert "groups/resume/?group=default" in admin_client.get(f"{TASKS}groups/").text
    admin_client.post(f"{TASKS}groups/resume/?group=default", {"_apply": "Resume", "why": "Done"})
    assert admin_client.get(url("digest")).context["task_status"].status == "scheduled"
    assert list(Action.objects.values_list("verb", "why")) == [("pause", "Migration"), ("resume", "Done")]


def backfill(client, end, button="Dry run", **more):
    data = {"start": "2026-03-01T00:00", "end": end, "why": "Outage", "_apply": button, **more}
    return client.post(url("digest", "backfill"), data, follow=True)


def test_backfill_queues_only_the_range_that_its_dry_run_showed(admin_client, worker):
    pin(digest=entry())
    shown = backfill(admin_client, "2026-03-03")
    assert "3 slots to run" in shown.text
    button = shown.context["form"].dry_run["range"]
    assert "9 slots to run" in backfill(admin_client, "2026-03-09", button).text
    assert not Run.objects.exists()
    assert "Queued 3 run(s)" in backfill(admin_client, "2026-03-03", button).text
    worker.run_due()
    assert Note.texts() == [f"tick {at(f'2026-03-0{day} 07:00').isoformat()}" for day in (1, 2, 3)]
    assert "1 slot to run, 3 left out" in backfill(admin_client, "2026-03-04").text
    assert Action.objects.values_list("who", "why").get() == ("admin", "Outage")


def test_a_large_backfill_needs_a_tick_and_a_plain_task_gets_a_warning(admin_client):
    pin(digest=entry(crontab(0), "plain"))
    shown = backfill(admin_client, "2026-03-05")
    assert "cannot see its slot" in shown.text
    button = shown.context["form"].dry_run["range"]
    assert "Tick the box" in backfill(admin_client, "2026-03-05", button).text
    assert not Run.objects.exists()
    backfill(admin_client, "2026-03-05", button, force="on")
    assert Run.objects.count() == 120


def test_names_and_reasons_stay_text(admin_client):
    name = "<i>digest</i>"
    pin(**{name: entry(), "other": entry(task="plain")})
    submit(admin_client, url(name), queue=name, why=name)
    pages = [admin_client.post(url(name, "pause"), {"_apply": "Pause", "why": name}, follow=True)]
    pages += [admin_client.get(address) for address in (TASKS, url(name, "backfill"), f"{TASKS}load/?hour=7")]
    pages += [act(admin_client, "resume_tasks", name, "other"), admin_client.get(f"{TASKS}preview/", {"line": name})]
    for page in pages:
        assert "&lt;i&gt;digest" in page.text
        assert "<i>" not in page.text
