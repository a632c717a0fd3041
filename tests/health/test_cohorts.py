"""Reading briefly, as the watchdog and the overview do, must come to the same as reading every task and every run."""

from collections import Counter
from datetime import timedelta
from random import Random

import pytest
from celery import current_app
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask

from teei.health.verdicts import assess
from teei.jobs import operations
from teei.jobs.models import Node, Run, RunSummary, Ticket
from teei.jobs.reports import snapshot
from tests.club.models import Member
from tests.health import tasks
from tests.health.admin.helpers import url, words
from tests.health.scene import instant
from tests.health.tasks import set_mood
from tests.support import driver


def add_rows(count, task=tasks.moody, prefix="row", **fields):
    fields = fields or {"crontab": CrontabSchedule.objects.get_or_create(minute="0")[0]}
    return [PeriodicTask.objects.create(name=f"{prefix} {n:02}", task=task.name, **fields) for n in range(count)]


def gists(assessment):
    verdicts = {name: (v.state, v.severity, v.cause, v.quiet) for v in assessment.verdicts for name in v.subject.names}
    concerns = {(p.key, p.cause, p.severity, p.quiet, p.affected) for p in assessment.concerns()}
    return verdicts, concerns, assessment.snapshot.queues


def play(scene, settings, seed):
    """Returns how often each cause was found for a task that stood for others, or that did not."""
    driver.forget_everything()
    random, seen = Random(seed), Counter()
    settings.JOBS_TASKS = {tasks.tidy.name: {"grace": 400, "critical_after": 1}}
    every = {"crontab": CrontabSchedule.objects.create(minute="*/5")}
    rows = [
        *add_rows(3, prefix="cron", **every),
        *add_rows(2, tasks.tidy, "tidy", **every),
        *add_rows(2, prefix="late", expire_seconds=5, **every),
        *add_rows(2, prefix="astray", queue="nowhere", start_time="2027-01-01T00:00Z", **every),
        *add_rows(1, prefix="far off", start_time="2027-01-01T00:00Z", **every),
        *add_rows(2, prefix="off", enabled=False, **every),
        *add_rows(2, prefix="interval", interval=IntervalSchedule.objects.create(every=7, period="minutes")),
    ]
    PeriodicTask.objects.update(date_changed="2026-03-02T10:00Z")
    scene.start("10:00:30")

    def settle():
        if run := Run.objects.filter(unsettled=True).order_by("slot", "cursor").last():
            operations.settle(run.pk, who="test")

    upsets = [
        lambda: set_mood(random.choice([None, "fail", "degrade", "undispatch"])),
        lambda: set_mood(None),
        lambda: scene.stop_beat() if scene.beat else scene.restart_beat(),
        lambda: scene.stop_workers() if Node.objects.filter(kind="worker", stopped=False) else scene.add_worker(),
        lambda: operations.pause(task=random.choice(rows[:3]), who="test"),
        settle,
    ]
    for _ in range(14):
        random.choices(upsets, [5, 2, 2, 1, 1, 1])[0]()
        Member.objects.bulk_create([Member(), Member()])
        scene.tick(scene.now + timedelta(seconds=random.choice([130, 300, 300, 310])))
        if random.random() < 0.9:
            scene.worker.run_due()
        brief = assess(snapshot.take(scene.now, brief=True))
        assert gists(brief) == gists(assess(snapshot.take(scene.now))), "The verdicts"
        seen.update((verdict.cause, bool(verdict.subject.alike)) for verdict in brief.verdicts)
    return seen


def test_a_task_gets_the_verdict_of_the_one_that_stands_for_it(scene, settings):
    seen = sum((play(scene, settings, seed) for seed in range(3)), Counter())
    assert {cause for cause, stands in seen if stands} >= {"fine", "failed", "no_owner", "no_worker", "disabled"}
    assert {cause for cause, stands in seen if not stands} >= {"backlog", "always_late", "paused"}


@pytest.mark.parametrize("guard", ["cohorts by lateness", "skips set a task apart"])
def test_without_a_guard_the_two_ways_of_reading_differ(scene, settings, remove_guard, guard):
    remove_guard(guard)
    with pytest.raises(AssertionError, match="The verdicts"):
        [play(scene, settings, seed) for seed in range(3)]


def test_a_router_that_looks_at_arguments_parts_tasks_that_are_otherwise_alike(scene, monkeypatch):
    def route(name, args, *_, **__):
        return {"queue": "nowhere" if args == [1] else "celery"}

    add_rows(3)
    PeriodicTask.objects.filter(name="row 01").update(args="[1]")
    monkeypatch.setitem(current_app.conf.changes, "CELERY_TASK_ROUTES", [route])
    monkeypatch.setattr(current_app.amqp, "_rtable", [route])
    monkeypatch.setattr(current_app.amqp, "router", current_app.amqp.Router())
    scene.start(None)
    (problem,) = assess(snapshot.take(scene.now, brief=True)).problems
    assert (problem.cause, problem.affected) == ("no_worker", ("row 01",))


def test_the_overview_lists_finds_and_counts_tasks_that_others_stand_for(scene, admin_client):
    def listed(**query):
        rows = admin_client.get(url("overview", **query)).context["rows"]
        return {verdict.name: verdict for verdict, *_ in rows if verdict.subject.periodic}

    names = [row.name for row in add_rows(55)]
    scene.start(None)
    assert len([each for each in snapshot.take(brief=True).subjects if each.periodic]) == 1
    assert [*listed(q="row"), *listed(q="row", page=2)] == names
    assert "All 55" in words(admin_client.get(url("overview", q="row moody")))
    (found,) = listed(q="MOODY 54").values()
    assert found.subject.row_id == PeriodicTask.objects.get(name="row 54").pk
    assert "row 54" in words(admin_client.get(url("overview_job", key=found.subject.key)))


def test_a_built_in_job_is_listed_once_it_is_used(scene, admin_client):
    def built_in():
        return [verdict.name for verdict, *_ in admin_client.get(url("overview", q="jobs.retention")).context["rows"]]

    scene.start(None)
    assert built_in() == []
    current_app.tasks["jobs.retention.prune"].enqueue()
    assert built_in() == ["jobs.retention.prune"]
    scene.worker.run_due()
    assert built_in() == ["jobs.retention.prune"]


def test_a_backlog_is_counted_without_reading_more_than_its_front(scene, monkeypatch):
    def facts():
        taken = snapshot.take(now)
        return taken.subject(RunSummary.of_job(tasks.moody.name)).work, taken.queues

    driver.store(tasks.moody, 30)
    later = driver.now() + timedelta(hours=1)
    Ticket.objects.filter(pk__in=Ticket.objects.values("pk")[:4]).update(due_at=later)
    now = driver.now()
    whole = facts()
    assert (whole[0].waiting, whole[0].ready, whole[0].next_due) == (26, 26, later)
    monkeypatch.setattr(snapshot, "FRONT", 5)
    assert facts() == whole
    monkeypatch.setattr(snapshot, "MOST_COUNTED", 10)
    assert facts()[0] == whole[0]._replace(waiting=10, ready=10)


def test_a_one_off_that_was_given_a_new_time_is_not_like_those_that_are_spent(scene):
    add_rows(3, clocked=ClockedSchedule.objects.create(clocked_time=instant("11:00")), one_off=True)
    scene.start("10:30").run("11:00")
    PeriodicTask.objects.filter(name="row 01").update(start_time=instant("15:00"))
    scene.tick("11:01").tick("12:00")
    brief = assess(snapshot.take(scene.now, brief=True))
    assert gists(brief) == gists(assess(snapshot.take(scene.now)))
    assert [v.subject.names for v in brief.verdicts if v.subject.periodic] == [["row 00", "row 02"], ["row 01"]]
