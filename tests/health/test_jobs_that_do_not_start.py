from datetime import timedelta

import pytest
from celery.schedules import crontab, schedule
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from teei.jobs import db, operations
from teei.jobs.models import Node, Run, Ticket
from tests.club import tasks
from tests.health.scene import HOURLY, MINUTELY, entry, gist, instant

NOTE = tasks.note.name


def test_a_job_that_never_ran_is_unknown_and_turns_critical_after_its_grace(scene):
    scene.start(daily=entry())
    assert gist(scene.verdict("daily", "13:59")) == ("unknown", "ok", "never_ran")
    scene.tick("14:00")
    assert gist(scene.verdict("daily", "14:01:00")) == ("unknown", "ok", "never_ran")
    assert gist(scene.verdict("daily", "14:01:01")) == ("unknown", "critical", "workers_busy")
    scene.worker.drain()
    assert gist(scene.verdict("daily", "14:02")) == ("healthy", "ok", "fine")


def test_a_mistyped_task_name_is_critical_and_the_right_one_is_suggested(scene):
    scene.start(daily=entry(task="tests.club.tasks.ntoe"))
    assert gist(scene.verdict("daily", "13:00")) == ("unknown", "warning", "unknown_task")
    verdict = scene.verdict("daily", "14:02")
    assert gist(verdict) == ("unknown", "critical", "unknown_task")
    assert f"knows the task name 'tests.club.tasks.ntoe' (did you mean '{NOTE}'?)" in verdict.reason


def test_a_queue_with_no_worker_is_critical_and_named(scene):
    scene.start(daily=entry(options={"queue": "reports"}), other=entry()).run("14:00")
    assessment = scene.assess("14:02")
    assert [(v.name, *gist(v)) for v in assessment.verdicts if v.subject.periodic] == [
        ("daily", "unknown", "critical", "no_worker"),
        ("other", "healthy", "ok", "fine"),
    ]
    assert "no worker consumes queue 'reports'" in assessment.verdicts[0].reason
    assert [(p.key, p.affected) for p in assessment.problems] == [("queue:reports", ("daily",))]


def test_the_queues_that_one_worker_left_are_one_problem(scene):
    scene.start(a=entry(options={"queue": "a"}), b=entry(options={"queue": "b"}))
    scene.add_worker("gone@test", queues=["a", "b", "celery"], stopped=True)
    (problem,) = scene.assess("14:02").problems
    assert problem.reason == "No worker consumes queues 'a' and 'b' (gone@test was last seen at 2026-03-02 10:00 UTC)."


@pytest.mark.parametrize(
    ("timing", "last", "still_fine", "overdue"),
    [
        (crontab(0, 14, "mon-fri"), "2026-03-06 14:00", "2026-03-09 14:01", "2026-03-09 14:02"),
        (crontab(0, 14, day_of_month=31), "2026-03-31 14:00", "2026-05-31 14:01", "2026-05-31 14:02"),
    ],
)
def test_staleness_follows_from_the_schedule(scene, timing, last, still_fine, overdue):
    scene.start(task=entry(timing)).run(last).stop_beat()
    assert gist(scene.verdict("task", still_fine)) == ("healthy", "ok", "fine")
    assert gist(scene.verdict("task", overdue)) == ("overdue", "critical", "no_owner")


def test_with_no_beat_ever_each_pinned_entry_is_critical_by_name(scene):
    assessment = scene.pin(digest=entry()).assess()
    assert gist(assessment.verdicts[0]) == ("unknown", "critical", "missing_row")
    assert "'digest' has no row" in assessment.verdicts[0].reason
    assert [(p.cause, p.affected) for p in assessment.concerns()] == [("no_owner", ("digest",))]


def test_a_deleted_pinned_row_is_critical_until_the_owner_restores_it(scene):
    scene.start(digest=entry())
    PeriodicTask.objects.get().delete()
    beat, scene.beat = scene.beat, None
    verdict = scene.verdict("digest", "10:00:01")
    assert (verdict.severity, verdict.reason) == (
        "critical",
        "The pinned entry 'digest' has no row, so it is not scheduled.",
    )
    scene.beat = beat
    assert scene.verdict("digest", "10:01").severity == "ok"


def test_a_row_that_no_owner_has_seen_owes_its_slots(scene):
    at_two = CrontabSchedule.objects.create(minute="0", hour="14")
    PeriodicTask.objects.create(name="typed in", task=NOTE, crontab=at_two, last_run_at=instant("2026-03-01 14:00"))
    assert scene.verdict("typed in", "13:00").next_due == instant("14:00")
    assert gist(scene.verdict("typed in", "14:02")) == ("unknown", "critical", "no_owner")


def test_an_owner_that_keeps_its_lease_and_fires_nothing_is_named(scene, monkeypatch):
    scene.start(daily=entry())
    monkeypatch.setattr(scene.beat, "tick", lambda now: None)
    assert gist(scene.verdict("daily", "14:02")) == ("unknown", "critical", "owner_behind")


@pytest.mark.parametrize("task", [tasks.note, tasks.plain])
@pytest.mark.parametrize("options", [{}, {"expires": 5}])
def test_slots_that_are_all_superseded_or_late_for_want_of_a_worker_are_critical(scene, task, options):
    scene.start("10:00:30", workers=False, often=entry(MINUTELY, task, options=options))
    for minute in range(1, 15):
        scene.tick(f"10:{minute:02}")
        scene.worker.send()
    verdict = scene.verdict("often", "10:14:10")
    assert gist(verdict) == ("unknown", "critical", "no_worker")
    assert "since 2026-03-02 10:01 UTC" in verdict.reason


def test_a_max_late_skip_is_no_alarm_until_it_is_every_slot(scene):
    scene.start("10:30", hourly=entry(HOURLY, options={"expires": 5}))
    verdicts = [scene.tick(f"{hour}:00").verdict("hourly", f"{hour}:30") for hour in (11, 12, 13)]
    assert set(Run.objects.values_list("skip", flat=True)) == {"late"}
    assert list(map(gist, verdicts)) == [("unknown", "ok", "never_ran")] * 2 + [("unknown", "critical", "always_late")]


def test_slots_dropped_while_the_workers_were_away_raise_no_second_alarm(scene):
    scene.start("10:30", workers=False, hourly=entry(HOURLY, options={"expires": 5})).tick("15:30").add_worker()
    verdict = scene.verdict("hourly", "15:40")
    assert (*gist(verdict), verdict.quiet) == ("unknown", "warning", "always_late", True)


def test_a_manual_run_does_not_prove_the_schedule(scene):
    scene.start(daily=entry()).stop_beat()
    operations.run_now(PeriodicTask.objects.get(), who="test")
    assert scene.worker.drain() == ["SUCCESS"]
    verdict = scene.verdict("daily", "14:02")
    assert (*gist(verdict), verdict.as_dict()["last_run"]) == ("unknown", "critical", "no_owner", None)


def claim(until, **more):
    """As a worker leaves a ticket that it is running."""
    since = instant("11:00")
    Ticket.objects.filter(slot=since).update(
        claimed_at=since, started_at=since, lease_until=instant(until), fence=1, **more
    )


def test_a_long_run_within_its_limit_is_not_overdue(scene):
    scene.start("09:30", hourly=entry(HOURLY)).run("10:00").tick("11:00")
    claim("13:31", deadline=instant("15:00"))
    verdict = scene.tick("12:00").tick("13:00").verdict("hourly", "13:30")
    assert (verdict.severity, verdict.reason) == ("ok", "It has been running since 2026-03-02 11:00 UTC.")
    scene.stop_beat()
    assert gist(scene.verdict("hourly", "13:40")) == ("overdue", "critical", "no_owner")


def test_a_long_run_with_no_limit_cannot_hide_its_job_for_ever(scene):
    scene.start("10:30", hourly=entry(HOURLY)).tick("11:00")
    claim("13:31")
    assert gist(scene.tick("12:00").verdict("hourly", "13:30")) == ("overdue", "warning", "long_run")


def test_a_full_lane_is_named(scene, settings):
    settings.JOBS_LANES, settings.JOBS_TASKS = {"single": 1}, {NOTE: {"lane": "single"}}
    scene.start(hog=entry(crontab(0, 11)), daily=entry()).tick("11:00")
    claim("14:03", seat=1, deadline=instant("15:00"))
    verdict = scene.verdict("daily", "14:02")
    assert gist(verdict) == ("unknown", "critical", "lane_full")
    assert "lane 'single' is full, with 1 run running and 1 waiting" in verdict.reason


def test_an_enqueued_run_that_waits_is_critical_but_one_for_later_is_not(scene):
    scene.start(None)
    tasks.note.using(run_after=timedelta(hours=1)).enqueue()
    assert scene.verdict(NOTE, db.now() + timedelta(minutes=30)).severity == "ok"
    scene.stop_workers()
    assert gist(scene.verdict(NOTE, db.now() + timedelta(minutes=62))) == ("unknown", "critical", "no_worker")


def test_runs_that_start_more_slowly_than_they_come_are_a_backlog(scene):
    scene.start("10:00:30", often=entry(MINUTELY, tasks.every_slot)).tick("10:10")
    scene.worker.send()
    scene.worker.deliver(scene.worker.fetch())
    verdict = scene.verdict("often", "10:10")
    assert gist(verdict) == ("degraded", "warning", "backlog")
    assert verdict.reason == "It has a backlog of 9 runs, the oldest waiting since 2026-03-02 10:02 UTC."


def test_a_one_off_is_watched_after_its_row_is_disabled(scene):
    scene.start(once=entry(one_off=True)).tick("14:00")
    assert not PeriodicTask.objects.get().enabled
    assert scene.verdict("once", "14:02").severity == "critical"
    assert gist(scene.run("14:03").verdict("once", "2026-04-01 00:00")) == ("healthy", "ok", "fine")


class Never(schedule):
    def is_due(self, last_run_at):
        return False, 60


def test_a_polled_schedule_is_healthy_while_idle(scene):
    scene.start(polled=entry(Never(60)))
    try:
        assert gist(scene.verdict("polled", "2026-04-01 00:00")) == ("healthy", "ok", "fine")
    finally:
        scene.beat.owner.stop()


def test_an_unwatched_task_is_shown_as_such_but_must_still_be_sent(scene, settings):
    settings.JOBS_TASKS = {"elsewhere.sync": {"watch": False}}
    scene.start(workers=False, sync=entry(task="elsewhere.sync")).tick("14:00").worker.send()
    assert gist(scene.verdict("sync", "15:00")) == ("unknown", "ok", "not_watched")
    scene.stop_beat()
    assert gist(scene.verdict("sync", "2026-03-03 14:02"))[1:] == ("critical", "no_owner")


def test_a_stopped_broker_is_the_cause_of_every_late_job(scene):
    scene.start(a=entry(), b=entry())
    Node.objects.filter(kind="beat").update(broker_error="OperationalError: Connection refused.")
    (problem,) = scene.assess("14:02").concerns()
    assert (problem.severity, problem.affected) == ("critical", ("a", "b"))
    assert problem.reason == "Redis is not answering beat simulated (OperationalError: Connection refused)."
