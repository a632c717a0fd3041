import json
from datetime import timedelta
from io import StringIO

import pytest
from celery import current_app
from celery.schedules import crontab
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from teei.jobs import db
from teei.jobs.models import Cursor, Pause, Run
from teei.jobs.plan.report import report
from tests.jobs.admin.helpers import entry, pin
from tests.support.engine import at

pytestmark = pytest.mark.django_db


@pytest.fixture
def code(settings):
    """Sets CELERY_BEAT_SCHEDULE, as a deploy does."""
    return lambda **entries: setattr(settings, "CELERY_BEAT_SCHEDULE", entries)


def plan(*flags):
    out = StringIO()
    call_command("jobs", "plan", *flags, stdout=out)
    return json.loads(out.getvalue()) if "--json" in flags else out.getvalue()


def plan_at(time, days=7):
    return report(current_app, at(time), timedelta(days=days))


def history(time, days=7):
    (record,) = plan_at(time, days)["history"]
    return {key: value for key, value in record.items() if value and key not in ("name", "since")}


def test_it_lists_what_a_deploy_would_change_and_writes_nothing(code):
    pin(moved=entry(args=[1]), dropped=entry(args=[2]), old_name=entry(args=[3]), same=entry(args=[4]))
    code(
        moved=entry(crontab(0, 8), args=[1]),
        new_name=entry(args=[3]),
        same=entry(args=[4]),
        added=entry(30, "plain"),
        typo={"task": "tests.club.tasks.note"},
    )
    with CaptureQueriesContext(connection) as queries:
        found = plan("--json")
    assert {query["sql"].split()[0] for query in queries} <= {"SELECT", "DECLARE"}
    changes = {change["name"]: change for change in found["changes"]}
    assert {name: change["action"] for name, change in changes.items()} == {
        "added": "create",
        "dropped": "retire",
        "moved": "update",
        "new_name": "rename",
        "typo": "unreadable",
    }
    assert changes["moved"]["fields"] == {"schedule": {"from": "0 7 * * * UTC", "to": "0 8 * * * UTC"}}
    tasks = {task["name"]: task for task in found["tasks"]}
    assert [slot[11:16] for slot in tasks["moved"]["next"]] == ["08:00"] * 5
    assert (tasks["dropped"]["status"], tasks["dropped"]["next"]) == ("retired", [])
    assert len(tasks["added"]["next"]) == 5
    assert "schedule: 0 7 * * * UTC -> 0 8 * * * UTC" in plan()


def test_check_fails_until_the_rows_match_the_code(code):
    code(digest=entry())
    with pytest.raises(CommandError, match=r"1 change\(s\) not applied, 0 override"):
        plan("--check")
    pin(digest=entry())
    PeriodicTask.objects.create(name="mine", task="tests.club.tasks.plain", crontab=CrontabSchedule.objects.get())
    assert plan("--check", "--json")["drift"] is False
    PeriodicTask.objects.filter(name="digest").update(kwargs='{"password": "hunter2"}')
    with pytest.raises(CommandError, match=r"0 change\(s\) not applied, 1 override"):
        plan("--check")
    assert [override["field"] for override in plan("--json")["overrides"]] == ["kwargs"]
    assert "hunter2" not in plan()


def test_next_firings_respect_the_rows_limits(code):
    limits = {"start_time": at("2026-03-04 07:00"), "expires": at("2026-03-06 07:00")}
    code(bounded=entry(**limits), once=entry(task="plain", one_off=True))
    bounded, once = plan_at("2026-03-02 12:00")["tasks"]
    assert bounded["next"] == [at("2026-03-04 07:00"), at("2026-03-05 07:00")]
    assert once["next"] == [at("2026-03-03 07:00")]


def test_collisions_are_grouped_and_leave_out_what_fires_every_minute(code):
    code(a=entry(), b=entry(crontab(0)), c=entry(crontab(0, "7,19")), alone=entry(crontab(5)), busy=entry(10))
    found = plan_at("2026-03-02 00:30")
    assert found["collisions"] == [
        {"names": ["a", "b", "c"], "minutes": [at("2026-03-02 07:00")]},
        {"names": ["b", "c"], "minutes": [at("2026-03-02 19:00")]},
    ]
    assert found["every_minute"] == ["busy"]


def test_history_tells_runs_from_skips_from_slots_that_nobody_accounted_for(code, worker):
    code(hourly=entry(crontab(0)))
    beat = pin("2026-03-02 00:30", hourly=entry(crontab(0)))
    beat.run_through("2026-03-02 01:00", "2026-03-02 03:00", timedelta(hours=1), worker.drain)
    assert history("2026-03-02 03:30") == {"declared": 3, "ran": 3}
    assert history("2026-03-02 04:00:30") == {"declared": 3, "ran": 3}
    assert history("2026-03-02 08:30") == {"declared": 8, "ran": 3, "missing": 5}
    beat.tick("2026-03-02 08:30")
    assert history("2026-03-02 08:30") == {"declared": 8, "ran": 4, "skipped": {"missed": 4}}
    assert history("2026-03-02 08:30", days=3 / 24) == {"declared": 3, "ran": 1, "skipped": {"missed": 2}}
    Run.objects.filter(slot=at("2026-03-02 02:00")).delete()
    assert history("2026-03-02 08:30")["missing"] == 1


def test_history_shows_an_override_firing_at_times_that_the_code_does_not_declare(code, worker):
    code(hourly=entry(crontab(0)))
    beat = pin("2026-03-02 00:10", hourly=entry(crontab(0)))
    CrontabSchedule.objects.update(minute="30")
    beat.run_through("2026-03-02 00:20", "2026-03-02 02:40", timedelta(minutes=10), worker.drain)
    assert history("2026-03-02 02:40") == {"declared": 2, "missing": 2, "undeclared": 3}


def test_history_goes_back_no_further_than_it_is_kept(code, settings):
    settings.JOBS_HISTORY_DAYS = 2
    code(digest=entry())
    pin("2026-03-01 00:00", digest=entry()).tick("2026-03-06 12:00")
    assert history("2026-03-06 12:00") == {"declared": 2, "ran": 1, "skipped": {"missed": 1}}


def test_before_migrating_it_says_to_migrate():
    db.rows("ALTER TABLE teei_jobs_cursor RENAME TO not_there_yet")
    with pytest.raises(CommandError, match="migrate` first"):
        plan()


def test_history_of_an_interval_counts_from_its_anchor(code, worker):
    code(often=entry(90))
    beat = pin("2026-03-02 00:00:07", often=entry(90))
    beat.run_through("2026-03-02 00:01", "2026-03-02 00:08", after_each=worker.drain)
    assert history("2026-03-02 00:08") == {"declared": 5, "ran": 5}


def test_a_paused_task_has_no_next_firing(code):
    code(digest=entry())
    pin(digest=entry())
    Pause.objects.create(cursor=Cursor.objects.get(), since=db.now(), who="admin", why="")
    (task,) = plan("--json")["tasks"]
    assert (task["status"], task["next"]) == ("paused", [])


@pytest.mark.parametrize("days", ["-1", "nan", "1e9"])
def test_an_impossible_number_of_days_is_refused(days):
    with pytest.raises(CommandError, match="--days takes"):
        plan(f"--days={days}")
