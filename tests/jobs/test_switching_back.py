"""To teei and back by the snippets of docs/migrating.md. There is no worker, so the queue keeps what each beat sent."""

import json
from datetime import timedelta

import pytest
from django_celery_beat.models import PeriodicTask

from teei.jobs.models import Run
from tests.club.schedules import Custom
from tests.support.engine import entry
from tests.support.manual import snippet

FILE = "celery.beat:PersistentScheduler"
REDBEAT = "redbeat:RedBeatScheduler"
DATABASE = "django_celery_beat.schedulers:DatabaseScheduler"

#: What the old beat leaves behind when it stops a minute after "hourly" fell due, without having sent it.
LEFT_BEHIND = {
    FILE: """
from celery import current_app
from celery.beat import PersistentScheduler
from datetime import timedelta
old = PersistentScheduler(current_app, schedule_filename="celerybeat-schedule")
old.schedule["hourly"].last_run_at -= timedelta(minutes=61)
old.close()
""",
    REDBEAT: """
from celery import current_app
from celery.schedules import schedule
from datetime import timedelta
from redbeat import RedBeatScheduler, RedBeatSchedulerEntry as Entry
from redbeat.schedules import rrule
RedBeatScheduler(current_app)
Entry.from_key("redbeat:hourly", app=current_app).reschedule(current_app.now() - timedelta(minutes=61))
Entry("no row for it", "tests.club.tasks.plain", rrule("YEARLY", bymonth=2, bymonthday=29), app=current_app).save()
Entry("made at run time", "tests.club.tasks.plain", schedule(86_400), options={"expires": 90}, app=current_app).save()
""",
}
THERE = {FILE: "shelve.open(", REDBEAT: "copy(RedBeatSchedulerEntry"}
BACK = {FILE: "PersistentScheduler(", REDBEAT: "entry.reschedule("}


@pytest.fixture
def project(cluster, broker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster.settings |= {
        "CELERY_TIMEZONE": "Asia/Tokyo",
        "CELERY_BEAT_SCHEDULE": {
            "hourly": entry(timedelta(hours=1), "plain", args=["hourly"]),
            "often": entry(0.5, "plain", args=["often"], options={"expires": 30, "time_limit": 7}),
        },
    }
    return Project(cluster, broker)


class Project:
    def __init__(self, cluster, broker):
        self.cluster, self.broker = cluster, broker

    def shell(self, *scripts):
        done = self.cluster.run("shell", "--no-imports", "-c", "\n".join(scripts))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def move_from(self, scheduler):
        steps = snippet("migrating.md", "def copy("), snippet("migrating.md", THERE[scheduler])
        printed = self.shell(LEFT_BEHIND[scheduler], *steps)
        self.cluster.beat().wait_for(Run.objects.filter(cursor__name="hourly").exists).stop()
        return printed

    def sent_by(self, scheduler):
        """The headers of the last message for each entry, once "often" has been sent twice."""

        def headers():
            return [json.loads(message)["headers"] for message in self.broker.lrange("celery", 0, -1)]

        self.broker.delete("celery")
        beat = self.cluster.beat("-S", scheduler, wait=False)
        beat.wait_for(lambda: sum("often" in each["argsrepr"] for each in headers()) >= 2).stop()
        return {each["argsrepr"].strip("[(',)]"): each for each in headers()}


@pytest.mark.parametrize("scheduler", [FILE, REDBEAT])
def test_the_old_scheduler_repeats_no_slot_and_keeps_every_option(project, scheduler):
    printed = project.move_from(scheduler)
    if scheduler == REDBEAT:
        assert PeriodicTask.objects.get(name="made at run time").expire_seconds == 90
        assert "no row for it was not copied" in printed

    project.shell(snippet("migrating.md", BACK[scheduler]))
    sent = project.sent_by(scheduler)

    assert "hourly" not in sent
    assert sent["often"]["expires"]
    assert sent["often"]["timelimit"][0] == 7


@pytest.mark.parametrize("scheduler", [FILE, REDBEAT])
def test_without_its_step_the_old_scheduler_repeats_a_slot(project, scheduler):
    project.move_from(scheduler)
    assert "hourly" in project.sent_by(scheduler)


def test_the_database_scheduler_is_no_stand_in(project):
    project.cluster.settings["CELERY_BEAT_SCHEDULE"]["often"]["schedule"] = 1
    project.move_from(FILE)
    assert PeriodicTask.objects.get(name="often").expire_seconds == 30

    sent = project.sent_by(DATABASE)

    assert PeriodicTask.objects.get(name="often").expire_seconds is None
    assert (sent["often"]["expires"], sent["often"]["timelimit"][0]) == (None, None)


@pytest.mark.parametrize("with_its_step", [True, False])
def test_a_schedule_class_goes_on_under_the_database_scheduler(project, with_its_step):
    project.cluster.settings["CELERY_BEAT_SCHEDULE"] = {"often": entry(Custom(1), "plain", args=["often"])}
    project.cluster.beat().wait_for(Run.objects.filter(cursor__name="often").exists).stop()
    if with_its_step:
        exec(snippet("migrating.md", "one_off=False"), {})
        assert "often" in project.sent_by(DATABASE)
    else:
        stock = project.cluster.beat("-S", DATABASE, wait=False)
        stock.wait_for(PeriodicTask.objects.filter(name="often", enabled=False).exists)
