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
