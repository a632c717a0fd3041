from datetime import timedelta

from teei.jobs import db, operations
from teei.jobs.ledger import reaping
from teei.jobs.ledger.claiming import claim
from teei.jobs.models import Run, Ticket
from teei.jobs.registry import policy
from tests.club.models import Member
from tests.health import tasks
from tests.health.scene import HOURLY, entry, gist
from tests.health.tasks import set_mood


def test_failures_in_a_row_turn_critical_and_a_success_ends_them(scene):
    scene.start("10:30", tea=entry(HOURLY, tasks.moody))
    set_mood("fail")
    verdicts = [scene.run(f"{hour}:00").verdict("tea", f"{hour}:30") for hour in (11, 12, 13)]
    assert [verdict.severity for verdict in verdicts] == ["warning", "warning", "critical"]
    assert verdicts[-1].state == "failing"
    assert verdicts[-1].reason.endswith("(3 runs in a row): GiveUp: <b>out of tea</b>.")
    set_mood()
    assert gist(scene.run("14:00").verdict("tea", "14:30")) == ("healthy", "ok", "fine")


def test_a_job_sets_how_many_failures_are_critical(scene, settings):
    settings.JOBS_TASKS = {tasks.moody.name: {"critical_after": 1}}
    set_mood("fail")
    scene.start(tea=entry(task=tasks.moody)).run("14:00")
    assert gist(scene.verdict("tea", "15:00")) == ("failing", "critical", "failed")


def test_degraded_is_kept_apart_from_success_and_from_failure_to_dispatch(scene):
    scene.start("10:30", tea=entry(HOURLY, tasks.moody)).run("11:00")
    success = scene.verdict("tea", "11:30").as_dict()["last_success"]
    set_mood("degrade")
    degraded = scene.run("12:00").verdict("tea", "12:30")
    assert gist(degraded) == ("degraded", "warning", "degraded")
    assert degraded.reason.endswith(": no milk.")
    report = degraded.as_dict()
    assert report["last_success"] == success < report["last_degraded"] == report["last_completed"]

    set_mood("undispatch")
    undispatched = scene.run("13:00").verdict("tea", "13:30")
    assert gist(undispatched) == ("failing", "warning", "undispatched")
    assert undispatched.as_dict()["last_completed"] == report["last_completed"]


def test_a_failed_enqueued_run_shows_until_it_is_settled(scene):
    scene.start(None)
    assert scene.verdict(tasks.moody).reason == "It has never been enqueued."
    set_mood("fail")
    failed = tasks.moody.enqueue()
    scene.worker.drain()
    set_mood()
    tasks.moody.enqueue()
    scene.worker.drain()
    assert scene.verdict(tasks.moody).reason == "It has 1 failed run that nobody has retried or settled."
    operations.settle(failed.id, who="test")
    assert gist(scene.verdict(tasks.moody)) == ("healthy", "ok", "fine")


def test_an_enqueued_job_that_is_retrying_shows_at_once_and_alerts_after_its_grace(scene):
    scene.start(None)
    tasks.stubborn.enqueue()
    scene.worker.drain()
    verdict = scene.verdict(tasks.stubborn)
    assert (*gist(verdict), verdict.quiet) == ("failing", "warning", "retrying", True)
    assert verdict.reason.endswith("RuntimeError: mail server refused.")
    later = scene.verdict(tasks.stubborn, db.now() + timedelta(minutes=5))
    assert (*gist(later), later.quiet) == ("failing", "warning", "retrying", False)


def test_an_uncertain_run_shows_after_later_successes_until_a_person_decides(scene, settings):
    settings.JOBS_TASKS = {tasks.moody.name: {"at_most_once": True}}
    scene.start("10:30", tea=entry(HOURLY, tasks.moody)).tick("11:00")
    lost = Run.objects.get()
    claim(lost.pk, policy(lost.job), worker="doomed", task_id="1")
    with db.atomic():
        reaping.reap(list(Ticket.objects.all()), db.now() + timedelta(minutes=1))
    assert gist(scene.run("12:00").verdict("tea", "12:30")) == ("failing", "warning", "uncertain")
    operations.settle(lost.pk, who="test", succeeded=True)
    assert gist(scene.verdict("tea", "12:31")) == ("healthy", "ok", "fine")


def test_what_a_sweep_leaves_over_is_an_alarm_only_if_it_grows(scene):
    scene.start("10:30", tidy=entry(HOURLY, tasks.tidy))
    verdicts = []
    for hour, arrivals in enumerate([5, 1, 1, 2, 3], 11):
        Member.objects.bulk_create(Member() for _ in range(arrivals))
        verdicts.append(scene.run(f"{hour}:00").verdict("tidy", f"{hour}:30"))
    assert [verdict.severity for verdict in verdicts] == ["ok"] * 4 + ["warning"]
    assert verdicts[-1].reason == "Its backlog is growing: its last 3 runs left 4, then 5, then 7 rows over."
