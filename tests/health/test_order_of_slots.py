"""A verdict follows from the runs by slot, whatever an operator retries or settles, and whenever."""

from datetime import timedelta
from functools import partial

import pytest
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, PeriodicTask

from teei.jobs import operations, retention
from teei.jobs.models import Attempt, Run, RunSummary, Setback, Ticket
from tests.health import tasks
from tests.health.scene import HOURLY, entry, gist, instant
from tests.health.tasks import set_mood
from tests.support import driver
from tests.support.controls import must_fail

FINE, FAILING = ("healthy", "ok", "fine"), ("failing", "warning", "failed")


def slots(scene, *moods):
    """One an hour from 11:00."""
    scene.start("10:30", tea=entry(HOURLY, tasks.moody))
    for hour, mood in enumerate(moods, 11):
        set_mood(mood)
        scene.run(f"{hour}:00")
    return list(Run.objects.filter(origin="schedule").order_by("slot"))


def retry(scene, run, mood):
    set_mood(mood)
    operations.retry(run.pk, who="test")
    scene.worker.run_due()


def verdict(scene):
    return scene.verdict("tea", scene.now)


def test_an_older_slot_that_succeeds_does_not_make_up_for_a_newer_one(scene):
    older, newer = slots(scene, "fail", "fail")
    retry(scene, older, None)
    marks = verdict(scene).subject.marker
    assert (gist(verdict(scene)), marks.failures, marks.failing_since) == (FAILING, 1, newer.ended_at)
    assert verdict(scene).error == "GiveUp: <b>out of tea</b>"


def test_an_older_slot_that_fails_again_is_no_news_after_a_success(scene):
    older, _ = slots(scene, "fail", None)
    retry(scene, older, "fail")
    assert gist(verdict(scene)) == FINE


def test_a_run_counts_once_however_often_it_is_retried(scene):
    (run,) = slots(scene, "fail")
    before = verdict(scene).reason
    for _ in range(2):
        retry(scene, run, "fail")
    assert (gist(verdict(scene)), verdict(scene).reason) == (FAILING, before)


def test_a_click_on_retry_is_no_recovery(scene):
    (run,) = slots(scene, "fail")
    operations.retry(run.pk, who="test")
    assert gist(verdict(scene)) == FAILING


def test_it_has_been_failing_since_its_first_attempt_failed(scene, settings):
    settings.JOBS_TASKS = {tasks.stubborn.name: {"attempts": 2}}
    scene.start("10:30", tea=entry(HOURLY, tasks.stubborn)).run("11:00")
    Attempt.objects.update(ended_at=instant("11:05"))
    assert "failed since 2026-03-02 11:05 UTC" in verdict(scene).reason
    retry(scene, Run.objects.get(), None)
    assert verdict(scene).reason.startswith("It has been failing since 2026-03-02 11:05 UTC (1 run)")


def test_health_stops_asking_about_a_scheduled_run_that_is_settled(scene):
    older, newer = slots(scene, "fail", "undispatch")
    operations.settle(newer.pk, who="test")
    assert (gist(verdict(scene)), verdict(scene).subject.marker.failures) == (FAILING, 1)
    operations.settle(older.pk, who="test")
    assert gist(verdict(scene)) == FINE


def test_a_summary_that_release_1_left_wrong_is_mended_by_the_owners_housekeeping(scene):
    slots(scene, "fail", "fail")
    Setback.objects.all().delete()
    RunSummary.objects.update(failures=5, listed=0, failed_as=None, error=None)
    assert "(5 runs in a row): GiveUp" in verdict(scene).reason
    retention.enqueue_if_due()
    scene.worker.run_due()
    assert "(2 runs in a row): GiveUp" in verdict(scene).reason


@pytest.mark.parametrize("max_late", [None, 30])
def test_slots_behind_a_manual_run_in_a_long_backoff_are_overdue(scene, settings, max_late):
    slots(scene, None)
    settings.JOBS_TASKS = {tasks.moody.name: {"attempts": 2, "backoff": 10**6, "max_late": max_late}}
    manual = operations.run_now(scene.beat.row("tea"), who="test")
    driver.start(manual, tasks.moody).fail()
    Ticket.objects.update(started_at=instant("11:10"))
    assert gist(scene.verdict("tea", "12:00:20")) == FINE
    assert gist(scene.verdict("tea", "12:02")) == ("overdue", "warning", "held_up")
    late = scene.tick("13:00").verdict("tea", "2026-03-04 12:00:10")
    assert gist(late) == ("overdue", "critical", "held_up")
    assert late.reason.startswith("It has been overdue since 2026-03-02 12:00 UTC")


def test_enqueued_runs_that_pass_max_late_are_reported_and_can_be_retried(scene, settings):
    settings.JOBS_TASKS = {tasks.moody.name: {"max_late": 30}}
    scene.start(None)
    settled, *retried = (tasks.moody.enqueue() for _ in range(10))
    later = driver.now() + timedelta(seconds=40)
    found = scene.verdict(tasks.moody, later)
    assert (gist(found), settled.outcome) == (("failing", "warning", "expired"), "skipped")
    assert found.reason.startswith("It has 10 runs that no worker took within max_late")

    operations.settle(settled.id, who="test")
    for handle in retried:
        operations.retry(handle.id, who="test")
    assert scene.worker.run_due() == ["succeeded"] * 9
    assert gist(scene.verdict(tasks.moody, later)) == FINE


@pytest.mark.parametrize("ticks", [["11:00", "11:05"], ["11:05"]], ids=["no worker", "no owner"])
def test_a_one_off_whose_slot_passes_max_late_is_reported_and_can_be_retried(scene, ticks):
    clocked = ClockedSchedule.objects.create(clocked_time=instant("11:00"))
    PeriodicTask.objects.create(name="tea", task=tasks.moody.name, clocked=clocked, one_off=True, expire_seconds=30)
    scene.start("10:30")
    for time in ticks:
        scene.tick(time)
    assert gist(verdict(scene)) == ("failing", "warning", "expired")
    retry(scene, Run.objects.get(), None)
    assert gist(verdict(scene)) == FINE


def test_a_one_off_that_gets_its_next_slot_owes_nothing_for_the_one_that_it_missed(scene):
    hourly = CrontabSchedule.objects.create(minute="0")
    PeriodicTask.objects.create(name="tea", task=tasks.moody.name, crontab=hourly, one_off=True, expire_seconds=30)
    scene.start("10:30").tick("11:05").tick("12:00")
    assert [run.outcome for run in Run.objects.order_by("slot")] == ["skipped", None]
    assert verdict(scene).severity == "ok"


def test_a_job_whose_only_run_was_cancelled_has_been_enqueued(scene):
    scene.start(None)
    operations.cancel(tasks.moody.enqueue().id, who="test")
    assert scene.verdict(tasks.moody).reason == "None of its runs has completed: the latest was cancelled."


CONTROLS = {
    "only later slots make up": test_an_older_slot_that_succeeds_does_not_make_up_for_a_newer_one,
    "ignoring old failures": test_an_older_slot_that_fails_again_is_no_news_after_a_success,
    "counting a run once": test_a_run_counts_once_however_often_it_is_retried,
    "the first failed attempt": test_it_has_been_failing_since_its_first_attempt_failed,
    "summarising an operator's change": test_health_stops_asking_about_a_scheduled_run_that_is_settled,
    "seeing a stalled run": partial(test_slots_behind_a_manual_run_in_a_long_backoff_are_overdue, max_late=None),
    "reporting expired runs": test_enqueued_runs_that_pass_max_late_are_reported_and_can_be_retried,
}


@pytest.mark.parametrize("guard", CONTROLS)
def test_without_a_guard_the_verdict_misleads(scene, remove_guard, request, guard):
    remove_guard(guard)
    must_fail(CONTROLS[guard], request)
