from datetime import timedelta

import pytest
from celery.schedules import crontab
from django.db import connection
from django_celery_beat.models import CrontabSchedule, IntervalSchedule, PeriodicTask

from teei.jobs.compat.tasks import READS_MONTH_NAMES
from teei.jobs.models import Action, Cursor

from .helpers import CRONTABS, TASKS, entry, pin, save_anyway, submit, url

pytestmark = pytest.mark.django_db

JANUARY = "jan" if READS_MONTH_NAMES else "1"


def add(client, cron, **more):
    return submit(client, f"{TASKS}add/", name="digest", task="tests.club.tasks.note", cron=cron, **more)


def stored(name="digest"):
    return str(PeriodicTask.objects.get(name=name).crontab).replace(" (m/h/dM/MY/d)", "")


@pytest.mark.parametrize(
    ("typed", "row"),
    [
        ("0 9 * * 7", "0 9 * * 0 UTC"),
        (" 5/15  22-1 * JAN mon-FRI  europe/berlin ", f"5,20,35,50 0,1,22,23 * {JANUARY} mon-fri Europe/Berlin"),
        ("@daily America/New York", "0 0 * * * America/New_York"),
        ("CRON_TZ=Asia/Tokyo 0, 30 9 * * 1-7", "0,30 9 * * 0-6 Asia/Tokyo"),
    ],
)
def test_a_typed_line_is_stored_so_that_stock_beat_reads_it_too(admin_client, typed, row):
    add(admin_client, typed)
    assert stored() == row
    task = PeriodicTask.objects.get()
    task.crontab.full_clean()
    pin()
    assert task.schedule.is_due(Cursor.objects.get().next_due - timedelta(days=800)).is_due


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("0 0 30 2 *", "can never fire"),
        ("0 9 * * * Europe/Berln", "Did you mean Europe/Berlin?"),
        ("0 0 12 * * MON", "Leave out any seconds"),
        ("0 0 * * " + ",".join(f"{a}-{b}" for a in range(7) for b in range(a, 7)), "64 characters long at most"),
        ("", "Type a cron line"),
    ],
)
def test_a_bad_line_is_refused_and_nothing_typed_is_lost(admin_client, typed, reason):
    page = add(admin_client, typed, description="A long description").text
    assert reason in page
    assert "A long description" in page
    assert not PeriodicTask.objects.exists()
    assert not CrontabSchedule.objects.exists()


@pytest.mark.parametrize("field", [{"args": "{}"}, {"kwargs": "[1]"}, {"headers": "[]"}, {"headers": "{"}])
def test_arguments_that_would_break_the_row_are_refused(admin_client, field):
    assert "JSON" in str(add(admin_client, "@daily", **field).context["errors"])
    assert not PeriodicTask.objects.exists()


def test_emptied_arguments_mean_none(admin_client):
    add(admin_client, "@daily", args="", kwargs="", headers="")
    assert PeriodicTask.objects.values_list("args", "kwargs", "headers").get() == ("[]", "{}", "{}")


def test_preview_without_javascript_saves_nothing_and_nags_about_nothing(admin_client):
    pin(digest=entry())
    for address in (f"{TASKS}add/", url("digest"), f"{CRONTABS}add/"):
        response = submit(admin_client, address, cron="0 0 13 * 5", _preview="Preview")
        assert "but only if that day is a Friday" in response.text
        assert "Unix cron would fire when either does" in response.text
        assert response.text.count(">Fri 13 ") == 5
        assert not response.context["errors"]
    assert (stored(), CrontabSchedule.objects.count()) == ("0 7 * * * UTC", 1)


def test_editing_one_task_leaves_a_shared_crontab_alone(admin_client):
    pin(digest=entry(), other=entry(task="plain"))
    assert CrontabSchedule.objects.count() == 1
    submit(admin_client, url("digest"), cron="0 8 * * *")
    assert (stored("digest"), stored("other")) == ("0 8 * * * UTC", "0 7 * * * UTC")


def test_a_line_retyped_without_a_zone_keeps_its_zone(admin_client):
    add(admin_client, "0 7 * * * Asia/Tokyo")
    submit(admin_client, url("digest"), cron="0 8 * * *")
    assert stored() == "0 8 * * * Asia/Tokyo"


def test_a_zone_that_would_be_ignored_is_refused(admin_client, settings):
    settings.DJANGO_CELERY_BEAT_TZ_AWARE = False
    assert "every crontab runs in UTC" in add(admin_client, "0 7 * * * Asia/Tokyo").text


def test_a_task_moves_between_kinds_of_schedule_but_never_has_two(admin_client):
    add(admin_client, "@daily")
    interval = IntervalSchedule.objects.create(every=5, period="minutes")
    assert "A task has one schedule" in submit(admin_client, url("digest"), interval=interval.pk).text
    submit(admin_client, url("digest"), interval=interval.pk, cron="")
    assert PeriodicTask.objects.values_list("crontab", "interval").get() == (None, interval.pk)
    submit(admin_client, url("digest"), interval="", cron="@hourly")
    assert (stored(), PeriodicTask.objects.get().interval) == ("0 * * * * UTC", None)


def test_a_row_with_an_unknown_zone_is_shown_as_broken_and_can_be_mended(admin_client):
    pin(digest=entry(), other=entry(crontab(5), "plain"))
    with connection.cursor() as cursor:
        cursor.execute("UPDATE django_celery_beat_crontabschedule SET timezone = 'Mars/Olympus' WHERE hour = '7'")
    for address in (TASKS, url("digest")):
        assert "is not a time zone" in admin_client.get(address).text
    assert admin_client.get(CRONTABS).status_code == admin_client.get(f"{TASKS}load/").status_code == 200
    submit(admin_client, url("digest"), cron="0 7 * * * Europe/Rome")
    assert stored() == "0 7 * * * Europe/Rome"


def test_the_crontab_admin_validates_and_respells_in_the_same_way(admin_client):
    assert "can never fire" in submit(admin_client, f"{CRONTABS}add/", cron="0 0 30 2 *").text
    submit(admin_client, f"{CRONTABS}add/", cron="0 9 * * 7 Asia/Tokyo")
    assert str(CrontabSchedule.objects.get()) == "0 9 * * 0 (m/h/dM/MY/d) Asia/Tokyo"


def test_a_shared_crontab_changes_only_when_that_is_confirmed(admin_client):
    pin(digest=entry(), other=entry(task="plain"))
    address = f"{CRONTABS}{CrontabSchedule.objects.get().pk}/change/"
    question = submit(admin_client, address, cron="0 8 * * *")
    assert "2 tasks share this crontab" in question.text
    assert stored() == "0 7 * * * UTC"
    save_anyway(admin_client, question)
    assert stored("digest") == stored("other") == "0 8 * * * UTC"
    assert Action.objects.filter(verb="edit", who="admin").count() == 2
