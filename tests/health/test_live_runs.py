"""What health makes of each state of a live run, and of rows that it cannot take at their word."""

from datetime import timedelta

import pytest
from celery import current_app
from celery.app.routes import Router
from prometheus_client import generate_latest

from teei.health.metrics import Metrics
from teei.jobs import db
from teei.jobs.models import Cursor, Pause, Run, Ticket
from tests.club import tasks
from tests.health.scene import HOURLY, entry, gist, instant

NOTE = tasks.note.name


@pytest.fixture
def route(monkeypatch):
    """Gives the project one router function."""

    def install(function):
        monkeypatch.setitem(current_app.conf.changes, "CELERY_TASK_ROUTES", (function,))
        monkeypatch.setattr(current_app.amqp, "router", Router([function], current_app.amqp.queues, True, current_app))

    return install


def gauges(assessment):
    lines = generate_latest(Metrics(assessment)).decode().splitlines()
    return {name: float(value) for name, _, value in (line.rpartition(" ") for line in lines if line[0] != "#")}


@pytest.mark.parametrize("time", ["14:00:05", "14:30"])
def test_a_run_that_cannot_be_sent_is_blamed_on_its_error_and_on_nothing_else(scene, time):
    scene.start(daily=entry(), other=entry(HOURLY)).run("13:00").tick("14:00")
    Ticket.objects.filter(cursor__name="other").delete()
    Ticket.objects.update(sent_at=scene.now, send_error="QueueNotFound: 'mail'", queue="mail")
    (concern,) = scene.assess(time).concerns()
    assert (concern.name, concern.cause, concern.severity, concern.quiet) == ("daily", "unsendable", "critical", False)
    assert concern.reason == "It has 1 run whose message cannot be made: QueueNotFound: 'mail'."
    Ticket.objects.update(send_error="")
    assert scene.verdict("daily", time).cause == "no_worker"


def failing_router(*args, **kwargs):
    raise RuntimeError("no tenant")


def test_a_run_that_was_unsendable_until_its_max_late_keeps_its_error(scene):
    scene.start(daily=entry(options={"expires": 5})).tick("14:00")
    Ticket.objects.update(sent_at=scene.now, send_error="KeyError: 'tenant'")
    verdict = scene.verdict("daily", "14:00:30")
    assert (verdict.cause, Ticket.objects.count()) == ("undispatched", 0)
    assert "KeyError: 'tenant'" in verdict.reason


@pytest.mark.parametrize("router", [failing_router, lambda *args, **kwargs: {"exchange": "events"}])
def test_a_queue_that_is_not_known_yet_is_no_queue_without_a_worker(scene, route, router):
    scene.start(daily=entry()).tick("14:00").stop_beat()
    Ticket.objects.update(queue="")
    route(router)
    assessment = scene.assess("14:00:05")
    assert (assessment.concerns(), list(assessment.snapshot.queues)) == ([], ["celery"])
    assert {verdict.subject.queue for verdict in assessment.verdicts if verdict.name == "daily"} == {""}
    scene.stop_workers()
    assert "no worker is running" in scene.verdict("daily", "14:00:05").reason


def test_a_run_that_is_not_routed_yet_counts_for_the_queue_that_the_router_names(scene, route):
    scene.start(daily=entry()).tick("14:00").stop_beat()
    Ticket.objects.update(queue="")
    route(lambda name, *args, **kwargs: {"queue": "reports"} if name == NOTE else None)
    assert gauges(scene.assess("14:00:05"))['teei_queue_ready_runs{queue="reports"}'] == 1


def test_ready_runs_are_those_that_only_lack_a_worker(scene):
    scene.start(None)
    _ready, sent, delayed, paused, unsendable, running = (tasks.note.enqueue().id for _ in range(6))
    now, tickets = db.now(), Ticket.objects
    tickets.update(sent_at=None)
    tickets.filter(pk=sent).update(sent_at=now)
    tickets.filter(pk=delayed).update(due_at=now + timedelta(hours=1))
    tickets.filter(pk=paused).update(group="held")
    tickets.filter(pk=unsendable).update(sent_at=now, send_error="ValueError")
    tickets.filter(pk=running).update(claimed_at=now, started_at=now, lease_until=now + timedelta(hours=1))
    Pause.objects.create(group="held", since=now, who="Ada", why="")
    scene.stop_beat()
    found = gauges(scene.assess())
    assert [found[f'teei_queue_{kind}_runs{{queue="celery"}}'] for kind in ("ready", "waiting", "running")] == [2, 4, 1]
    assert found[f'teei_job_ready_runs{{name="{NOTE}"}}'] == 2


@pytest.mark.parametrize(("skip", "cause"), [("declined", "never_ran"), ("late", "always_late")])
def test_slots_that_a_task_declined_are_not_owed(scene, skip, cause):
    scene.start("10:30", hourly=entry(HOURLY, options={"expires": 5}))
    for hour in (11, 12, 13):
        scene.tick(f"{hour}:00").tick(f"{hour}:30")
    assert Run.objects.update(skip=skip) == 3
    assert scene.verdict("hourly", "13:30").cause == cause


@pytest.mark.parametrize(
    "time", ["9999-12-31 23:59:59+00", "9999-12-31 23:59:59-12", "0001-01-01 00:00+12", "infinity"]
)
def test_an_absurd_time_in_one_row_leaves_the_other_verdicts(scene, time):
    scene.start(daily=entry(), held=entry(HOURLY)).run("14:00").stop_beat()
    Pause.objects.create(cursor=Cursor.objects.get(name="held"), since=instant("14:00"), who="Ada", why="")
    tasks.note.enqueue()
    db.rows("UPDATE teei_jobs_ticket SET due_at = %(time)s::timestamptz", time=time)
    db.rows("UPDATE teei_jobs_pause SET until = %(time)s::timestamptz", time=time)
    assessment = scene.assess("14:00:05")
    found = {verdict.name: verdict for verdict in assessment.verdicts}
    assert gist(found["daily"]) == ("healthy", "ok", "fine")
    assert f" {time[:4].replace('infi', '9999')}-" in found[NOTE].reason
    assert len(assessment.as_dict()["jobs"]) == len(found)
    assert gauges(assessment)["teei_database_up"] == 1
