import pytest
from django_celery_beat.models import PeriodicTask

from teei.jobs.models import Cursor, Marker, Node, Pause
from tests.club import tasks
from tests.health.scene import HOURLY, entry, gist, instant

NOTE = tasks.note.name


def test_a_jobs_armed_that_was_never_set_is_critical_and_an_empty_one_is_a_decision(scene, settings):
    scene.pin(daily=entry())
    del settings.JOBS_ARMED
    forgotten = scene.assess()
    assert [(p.cause, p.severity) for p in forgotten.concerns()] == [("never_armed", "critical")]
    settings.JOBS_ARMED = []
    chosen = scene.assess()
    assert (chosen.severity, {verdict.state for verdict in chosen.verdicts}) == ("ok", {"disarmed"})


def test_slots_skipped_while_disarmed_are_not_owed_afterwards(scene, settings):
    settings.JOBS_ARMED = ["other"]
    scene.start(hourly=entry(HOURLY))
    assert gist(scene.verdict("hourly", "15:30")) == ("disarmed", "ok", "disarmed")
    settings.JOBS_ARMED = ["*"]
    assert gist(scene.verdict("hourly", "15:40")) == ("unknown", "ok", "never_ran")


def test_a_group_that_only_the_owner_or_the_workers_leave_out_is_critical(scene):
    scene.start(daily=entry())
    Node.objects.filter(kind="beat").update(armed=["other"])
    assert gist(scene.verdict("daily", "11:00")) == ("disarmed", "critical", "armed_unevenly")
    Node.objects.update(armed=["*"], refused=[NOTE])
    assert gist(scene.verdict("daily", "14:02")) == ("unknown", "critical", "armed_unevenly")


def test_another_deployments_job_is_armed_there_and_not_here(scene, settings):
    settings.JOBS_ARMED, settings.JOBS_TASKS = ["default"], {NOTE: {"deployment": "annex", "group": "annex"}}
    scene.start(theirs=entry())
    silent = scene.verdict("theirs", "14:02")
    assert gist(silent) == ("unknown", "critical", "deployment_silent")
    assert "deployment 'annex' is not answering" in silent.reason
    scene.add_worker("annex@test", deployment="annex", queues=["annex"], armed=[], refused=[NOTE])
    assert scene.verdict("theirs", "14:03").reason.startswith("It is disarmed in deployment 'annex'")


def test_a_pause_is_no_alarm_until_it_is_long_and_its_slots_are_never_owed(scene):
    scene.start("10:30", hourly=entry(HOURLY)).run("11:00")
    Pause.objects.create(cursor=Cursor.objects.get(), since=instant("11:30"), who="Ada", why="moving house")
    short = scene.verdict("hourly", "2026-03-03 11:00")
    assert (*gist(short), short.next_due) == ("paused", "ok", "paused", None)
    long = scene.verdict("hourly", "2026-03-03 11:31")
    assert gist(long) == ("paused", "warning", "long_pause")
    assert long.reason == "It has been paused since 2026-03-02 11:30 UTC by Ada: moving house."
    Pause.objects.update(until=instant("2026-03-03 11:40"))
    assert gist(scene.verdict("hourly", "2026-03-03 11:50")) == ("healthy", "ok", "fine")


def test_a_long_pause_of_a_group_is_one_problem(scene):
    scene.start(a=entry(), b=entry())
    Pause.objects.create(group="default", since=instant("2026-02-01 00:00"), who="Ada", why="")
    assert [problem.key for problem in scene.assess("15:00").concerns()] == ["pause:default"]


def test_a_pinned_row_that_stays_disabled_is_a_long_pause_but_a_retired_one_is_not(scene):
    scene.start(kept=entry(), dropped=entry(args=["other"])).stop_beat()
    scene.pin(kept=entry()).restart_beat()
    PeriodicTask.objects.filter(name="kept").update(enabled=False)
    assert gist(scene.verdict("kept", "11:00")) == ("paused", "ok", "disabled")
    assert gist(scene.verdict("kept", "2026-03-04 11:00")) == ("paused", "warning", "long_pause")
    assert gist(scene.verdict("dropped", "2026-03-04 11:00")) == ("paused", "ok", "disabled")


@pytest.mark.parametrize("has_owner", [True, False])
def test_a_broken_row_and_an_unreadable_entry_are_critical_and_the_rest_are_judged(scene, has_owner):
    scene.start(row=entry(), fine=entry(), typo={"task": NOTE, "schedule": "daily"})
    PeriodicTask.objects.filter(name="row").update(headers="[]")
    if not has_owner:
        scene.stop_beat()
        Cursor.objects.all().delete()
    found = {verdict.name: verdict for verdict in scene.assess("11:00").verdicts}
    assert gist(found["row"]) == gist(found["typo"]) == ("failing", "critical", "broken_row")
    assert "headers must be a JSON object" in found["row"].reason
    assert found["fine"].severity == "ok"


def test_a_stock_beat_is_reported_until_it_lets_a_slot_pass(scene):
    scene.start("10:30", hourly=entry(HOURLY)).run("11:00")
    Marker.objects.update(last_stray=instant("11:00:01"), strays=1)
    assert [(p.cause, p.severity) for p in scene.assess("11:59").problems] == [("stock_beat", "warning")]
    assert scene.run("12:00").assess("12:02").problems == []


def test_beats_that_disagree_about_the_owner_are_named(scene):
    scene.start().node("beat", "annex:1", deployment="annex", owner="annex")
    (problem,) = scene.assess("10:01").problems
    assert problem.reason == "Beats disagree about JOBS_OWNER: annex:1 says 'annex', simulated says 'default'."


def test_a_standby_has_a_moment_to_take_over(scene):
    scene.start().stop_beat()
    scene.node("beat", "standby")
    assert [scene.assess(time).severity for time in ("10:00:14", "10:00:16")] == ["ok", "critical"]
