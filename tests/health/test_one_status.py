"""Health, the admin and `jobs list` say the same of a periodic task."""

import json
from datetime import datetime
from io import StringIO

from django.core.management import call_command
from django_celery_beat.models import PeriodicTask

from teei.jobs import db
from teei.jobs.models import Cursor, Pause
from teei.jobs.reports.tasks import statuses
from tests.club import tasks
from tests.health.scene import HOURLY, entry, instant


def test_every_reader_gives_a_task_the_same_status_and_next_slot(scene, settings):
    settings.JOBS_ARMED, settings.JOBS_TASKS = ["default"], {tasks.plain.name: {"group": "other"}}
    kept = {name: entry(HOURLY, args=[name]) for name in ("scheduled", "paused", "disabled", "broken")}
    kept |= {"finished": entry(HOURLY, one_off=True), "disarmed": entry(HOURLY, tasks.plain)}
    scene.start("10:30", retired=entry(), **kept).run("11:00").stop_beat()
    scene.pin(**kept).restart_beat()
    PeriodicTask.objects.filter(name="disabled").update(enabled=False)
    PeriodicTask.objects.filter(name="broken").update(headers="[]")
    until = instant("2100-01-01 08:30")
    Pause.objects.create(cursor=Cursor.objects.get(name="paused"), since=scene.now, until=until, who="Ada", why="")
    slots = {"scheduled": instant("12:00"), "paused": instant("2100-01-01 09:00")}
    expected = {name: (name, slots.get(name)) for name in (*kept, "retired")}

    verdicts = [verdict for verdict in scene.assess("11:30").verdicts if verdict.subject.periodic]
    assert {verdict.name: (verdict.subject.task.status, verdict.next_due) for verdict in verdicts} == expected
    assert {task.name: (task.status, task.next_slot) for task in statuses(db.now())} == expected
    call_command("jobs", "list", "--json", stdout=(out := StringIO()))
    listed = [task for task in json.loads(out.getvalue()) if task["name"] in expected]
    assert {
        task["name"]: (task["status"], task["next_due"] and datetime.fromisoformat(task["next_due"])) for task in listed
    } == expected


def test_a_row_that_broke_only_as_it_fired_is_broken_to_every_reader(scene):
    scene.start("10:30", hourly=entry(HOURLY)).stop_beat()
    Cursor.objects.update(problem="OverflowError", next_due=None, wake_at=None)
    assert scene.verdict("hourly", "11:00").cause == "broken_row"
    assert [(task.status, task.problem) for task in statuses(db.now())] == [("broken", "OverflowError")]
    PeriodicTask.objects.update(args='["mended"]')
    assert [task.status for task in statuses(db.now())] == ["scheduled"]


def test_of_two_pauses_that_were_made_at_once_the_longer_is_shown(scene):
    scene.start("10:30", hourly=entry(HOURLY))
    for until in (None, instant("10:45")):
        Pause.objects.create(cursor=Cursor.objects.get(), since=scene.now, until=until, who="Ada", why="")
    assert scene.verdict("hourly", "11:30").state == "paused"
