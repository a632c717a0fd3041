from datetime import timedelta

import pytest

from teei.health import incidents
from teei.health.models import Alert, Incident
from teei.health.watchdog import tracking
from teei.jobs.errors import Refused
from teei.jobs.models import Action, Lease
from tests.health import tasks
from tests.health.scene import HOURLY, MINUTELY, entry, instant
from tests.health.tasks import set_mood
from tests.health.watching import posted
from tests.support import driver


def test_a_dead_owner_is_one_alert_and_one_recovery_after_its_jobs_have_caught_up(scene, watch):
    scene.start("10:30", **{name: entry(HOURLY, args=[name]) for name in "abc"}).stop_beat()
    assert watch.at("10:31", "10:40") == [("opened", "no_owner")]
    incidents.acknowledge(Incident.objects.get().pk, who="Ada")
    assert watch.at("11:05") == []
    scene.restart_beat()
    assert watch.at("11:06:00", "11:06:30") == []
    scene.worker.run_due()
    assert watch.at("11:06:35", "11:07") == [("recovered", "no_owner")]
    assert Incident.objects.get().affected == ["a", "b", "c"]


def test_jobs_that_never_catch_up_become_an_incident_of_their_own(scene, watch):
    scene.start("10:30", workers=False, hourly=entry(HOURLY)).stop_beat()
    assert watch.at("11:05") == [("opened", "no_owner")]
    scene.restart_beat()
    assert watch.at("11:06", "11:08") == [("recovered", "no_owner"), ("opened", "no_worker")]


def test_a_failing_job_does_not_recover_because_the_owner_died(scene, watch):
    set_mood("fail")
    scene.start("10:30", tea=entry(HOURLY, tasks.moody)).run("11:00").stop_beat()
    assert watch.at("11:00:05", "12:05", "12:10") == [("opened", "failed"), ("opened", "no_owner")]


def test_a_recovery_names_the_cause_that_was_alerted(scene, watch):
    scene.start("10:30", hourly=entry(HOURLY)).stop_beat()
    watch.at("11:05")
    scene.restart_beat()
    Lease.objects.update(expires_at=instant("11:06"))
    beat, scene.beat = scene.beat, None  # It has the lease, and has yet to make its first pass.
    assert scene.assess("11:05:01").problems[0].cause == "owner_behind"
    assert watch.at("11:05:01") == []
    scene.beat = beat
    scene.run("11:05:02")
    assert watch.at("11:05:03") == [("recovered", "no_owner")]


def test_a_missing_worker_is_alerted_only_once_a_run_is_late(scene, watch):
    scene.start(workers=False, daily=entry())
    assert watch.at("13:00", "14:00", "14:01") == []
    assert watch.at("14:02") == [("opened", "no_worker")]


def test_a_restart_wakes_nobody_but_a_crash_loop_does(scene, watch):
    watch.restart(patience=15)
    scene.start().stop_beat()
    assert watch.at("10:01:00", "10:01:10") == []
    scene.restart_beat()
    assert (watch.at("10:01:15", "10:01:30"), Incident.objects.count()) == ([], 0)
    scene.stop_beat()
    assert watch.at("10:02:00") == []
    scene.restart_beat()
    watch.at("10:02:05")
    scene.stop_beat()
    assert watch.at("10:02:16") == [("opened", "no_owner")]


def test_reminders_come_at_growing_gaps_and_are_louder(scene, watch):
    scene.start().stop_beat()
    times = ["10:01", "10:15", "10:16", "10:45", "10:46", "11:45", "11:46"]
    assert [len(watch.at(time)) for time in times] == [1, 0, 1, 0, 1, 0, 1]
    first, *_, last = posted(watch.hook)
    assert first["text"].startswith("[default] CRITICAL: Beat (No owner)\nNo beat owns the schedule")
    assert last["text"].startswith("<!channel> [default] STILL CRITICAL after 1 hour, 45 minutes: Beat")


def test_an_acknowledged_warning_alerts_again_when_it_turns_critical(scene, watch):
    set_mood("fail")
    scene.start(tea=entry(task=tasks.moody)).run("14:00")
    assert watch.at("14:01") == [("opened", "failed")]
    incidents.acknowledge(Incident.objects.get().pk, who="Ada", why="on it")
    scene.run("2026-03-03 14:00")
    assert watch.at("2026-03-03 14:01") == []
    scene.run("2026-03-04 14:00")
    assert watch.at("2026-03-04 14:01", "2026-03-04 14:16") == [("escalated", "failed"), ("reminder", "failed")]
    assert list(Action.objects.values_list("verb", "who", "why", "cursor__name")) == [
        ("acknowledge", "Ada", "on it", "tea")
    ]


@pytest.mark.parametrize("calm", [tracking.CALM, timedelta(0)])
def test_flapping_does_not_flood(scene, watch, monkeypatch, settings, calm):
    settings.HEALTH_ALERTS_PER_MINUTE = 20  # The scene's minutes all fall in one of the database's.
    monkeypatch.setattr(tracking, "CALM", calm)
    scene.start("10:00:30", tea=entry(MINUTELY, tasks.moody))
    kinds = []
    for minute in range(1, 20):
        set_mood("fail" if minute % 2 and minute < 12 else None)
        scene.run(f"10:{minute:02}")
        kinds += [(minute, kind) for kind, _ in watch.at(f"10:{minute:02}:05")]
    calmed = [(1, "opened"), (2, "recovered"), (3, "opened"), (17, "recovered")]
    assert kinds == (calmed if calm else list(enumerate(["opened", "recovered"] * 6, 1)))


def test_a_silence_outlasts_its_incident_and_then_ends(scene, watch):
    start = driver.now()
    later = [start + timedelta(minutes=minutes) for minutes in (1, 2, 3, 61)]
    scene.start(start).stop_beat()
    watch.at(later[0])
    incidents.silence(Incident.objects.get().pk, until=start + timedelta(hours=1), who="Ada")
    scene.restart_beat()
    watch.at(later[1])
    scene.stop_beat()
    watch.at(later[2])
    assert (Incident.objects.count(), Alert.objects.count()) == (2, 1)
    watch.at(later[3])
    assert list(Alert.objects.values_list("kind", flat=True)) == ["opened", "opened"]


def test_what_cannot_be_done_to_an_incident_is_refused(scene, watch):
    scene.start().stop_beat()
    watch.at("10:01")
    pk = Incident.objects.get().pk
    with pytest.raises(Refused, match="already passed"):
        incidents.silence(pk, until=instant("11:00"), who="Ada")
    with pytest.raises(Refused, match="30 days at most"):
        incidents.silence(pk, until=driver.now() + timedelta(days=31), who="Ada")
    with pytest.raises(Refused, match="not silenced"):
        incidents.unsilence(pk, who="Ada")
    scene.restart_beat()
    watch.at("10:02")
    with pytest.raises(Refused, match="ended at"):
        incidents.acknowledge(pk, who="Ada")
    assert not Action.objects.exists()
