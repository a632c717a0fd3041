from datetime import UTC, datetime

import pytest
from celery.schedules import crontab
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_celery_beat.models import PeriodicTask

from teei.jobs.models import Action, Cursor

from .helpers import TASKS, act, entry, pin, submit, url

pytestmark = pytest.mark.django_db


def overrides(client, name="digest"):
    found = client.get(url(name)).context["overrides"] or []
    return [(each.field, each.pinned, each.value, each.edit and (each.edit.who, each.edit.why)) for each in found]


def listed(client, source):
    return [task.name for task in client.get(TASKS, {"source": source}).context["cl"].result_list]


def test_an_edit_survives_a_restart_and_shows_how_and_by_whom(admin_client):
    pin(digest=entry())
    submit(admin_client, url("digest"), cron="30 8 * * *", why="Clashes with the backup")
    pin(digest=entry(), new=entry(task="plain"))
    assert Cursor.objects.get(name="digest").timing["line"] == "30 8 * * *"
    assert overrides(admin_client) == [
        ("schedule", "0 7 * * * UTC", "30 8 * * * UTC", ("admin", "Clashes with the backup"))
    ]
    assert "schedule by admin" in admin_client.get(TASKS).text
    assert (listed(admin_client, "overridden"), listed(admin_client, "pinned")) == (["digest"], ["new"])


def test_saving_without_a_change_overrides_nothing(admin_client):
    start = datetime(2026, 1, 1, 0, 0, 0, 123456, UTC)
    pin(
        digest=entry(crontab(0, "22-2", "Friday"), description=" Two\nlines\n", start_time=start, kwargs={"text": "é"}),
        often=entry(2.5, "plain"),
    )
    for name in ("digest", "often"):
        assert "was changed successfully" in submit(admin_client, url(name)).text
        assert overrides(admin_client, name) == []
    assert not Action.objects.exists()


def test_a_change_made_elsewhere_is_not_blamed_on_the_last_editor(admin_client):
    pin(digest=entry())
    submit(admin_client, url("digest"), queue="slow")
    PeriodicTask.objects.update(queue="fast")
    assert overrides(admin_client) == [("queue", "none", "fast", None)]


def test_a_secret_argument_stays_out_of_the_log(admin_client):
    pin(digest=entry())
    submit(admin_client, url("digest"), kwargs='{"api_token": "hunter2", "text": "hi"}')
    assert "hunter2" not in Action.objects.get().target
    assert '"text": "hi"' in Action.objects.get().target


@pytest.mark.parametrize("action", ["disable_tasks", "toggle_tasks"])
def test_disabling_is_an_override_that_enabling_ends(admin_client, action):
    pin(digest=entry())
    act(admin_client, action, "digest", _apply="1")
    assert overrides(admin_client) == [("enabled", "yes", "no", ("admin", ""))]
    act(admin_client, "enable_tasks", "digest")
    assert overrides(admin_client) == []


def test_a_one_off_that_has_run_is_finished_and_not_overridden(admin_client):
    pin("2026-03-02 06:00", digest=entry(one_off=True)).tick("2026-03-02 07:00")
    assert not PeriodicTask.objects.get().enabled
    assert admin_client.get(url("digest")).context["task_status"].status == "finished"
    assert overrides(admin_client) == []


def test_reset_to_pinned_drops_every_override(admin_client):
    beat = pin(digest=entry())
    submit(admin_client, url("digest"), cron="@hourly", queue="slow")
    assert admin_client.get(url("digest", "reset")).status_code == 200
    assert len(overrides(admin_client)) == 2
    admin_client.post(url("digest", "reset"), {"_apply": "Reset", "why": "Backup moved"})
    assert overrides(admin_client) == []
    beat.tick()
    assert Cursor.objects.get().timing["line"] == "0 7 * * *"
    assert Action.objects.values_list("who", "why").get(verb="reset") == ("admin", "Backup moved")


def test_a_retired_row_and_an_unpinned_row_say_what_they_are(admin_client):
    pin(digest=entry())
    pin()
    submit(admin_client, f"{TASKS}add/", name="mine", task="tests.club.tasks.plain", cron="@daily")
    assert (listed(admin_client, "retired"), listed(admin_client, "row")) == (["digest"], ["mine"])
    assert "has no entry in CELERY_BEAT_SCHEDULE" in act(admin_client, "reset_tasks", "mine", _apply="Reset").text


def test_deleting_a_pinned_row_warns_that_it_comes_back(admin_client):
    pin(digest=entry())
    assert "Beat restores a pinned task" in admin_client.post(url("digest", "delete"), {"post": "y"}, follow=True).text
    assert not PeriodicTask.objects.exists()


def test_the_list_makes_no_query_for_each_row(admin_client):
    def queries(rows):
        pin(**{f"task {n}": entry(crontab(n), args=[n]) for n in range(rows)})
        PeriodicTask.objects.update(queue="slow")
        with CaptureQueriesContext(connection) as captured:
            admin_client.get(TASKS)
        return len(captured)

    assert queries(2) == queries(30)
