import json
import threading
from zoneinfo import ZoneInfo

import pytest
from django_celery_beat.models import PeriodicTask
from django_celery_beat.tzcrontab import TzAwareCrontab

from teei.health import monitors
from teei.jobs import operations, timetable
from teei.jobs.models import Run
from teei.jobs.policies.policy import Policy
from tests.club import tasks as club
from tests.club.models import Note
from tests.health import tasks
from tests.health.scene import entry, instant
from tests.health.sentry import dsn_of, items, sentry_at, sentry_sdk
from tests.health.watching import retry_now
from tests.jobs.outbox.servers import answer
from tests.support.waiting import until


def checkins(web):
    sentry_sdk.flush(30)
    return [(item["status"], item["check_in_id"]) for item in items(web, "check_in")]


@pytest.mark.parametrize("task", [club.note, club.plain])
def test_a_quick_run_sends_two_check_ins_in_order_and_a_duplicate_sends_none(scene, web, task):
    in_berlin = TzAwareCrontab("*/30", "15", "mon-fri", tz=ZoneInfo("Europe/Berlin"))
    scene.start(digest=entry(in_berlin, task)).tick("14:00").worker.send()
    with sentry_at(web):
        assert (scene.worker.run_next(times=2), Run.objects.get().duplicates) == (["succeeded"], 1)
        assert checkins(web) == [("in_progress", Run.objects.get().pk.hex), ("ok", Run.objects.get().pk.hex)]
    first = items(web, "check_in")[0]
    assert (first["monitor_slug"], first["monitor_config"]["timezone"]) == ("digest", "Europe/Berlin")
    assert first["monitor_config"]["schedule"] == {"type": "crontab", "value": "*/30 15 * * mon-fri"}


@pytest.mark.parametrize(("failures", "status"), [(2, "ok"), (3, "error")])
def test_retries_share_their_runs_check_in(scene, web, failures, status):
    with sentry_at(web):
        scene.start(flaky=entry(task=club.flaky, args=[failures])).run("14:00")
        assert [found for found, _ in checkins(web)] == ["in_progress", status]


def test_manual_and_enqueued_runs_send_none(scene, web):
    scene.start(daily=entry())
    with sentry_at(web):
        operations.run_now(PeriodicTask.objects.get(), who="test")
        club.note.enqueue()
        assert (scene.worker.run_due(), checkins(web)) == (["succeeded"] * 2, [])


def test_a_job_finishes_while_sentry_hangs_and_after_it_refuses(scene, web):
    release, answered = threading.Event(), threading.Event()

    def hang(handler):
        release.wait(60)
        answered.set()
        answer(500)(handler)

    web.replies = [hang]
    with sentry_at(web):
        scene.start(daily=entry()).run("14:00")
        until(lambda: web.received)
        assert (Run.objects.get().outcome, answered.is_set()) == ("succeeded", False)
        release.set()
        sentry_sdk.flush(30)
        scene.run("2026-03-03 14:00")
    assert Note.objects.count() == 2


@pytest.mark.versions
@pytest.mark.parametrize("guarded", [True, False])
def test_an_error_does_not_carry_arguments_among_its_variables(scene, web, remove_guard, guarded):
    if not guarded:
        remove_guard("hiding arguments")
    secret = "-".join(["hunter", "two"])  # The SDK sends the source around each frame.
    with sentry_at(web):
        tasks.careful.enqueue(secret)
        scene.worker.run_due()
        sentry_sdk.flush(30)
    (error,) = items(web, "event")
    assert (error["tags"]["job"], secret in json.dumps(error)) == (tasks.careful.name, not guarded)


@pytest.mark.versions
def test_sentry_gets_an_alert_again_if_it_refused_it(scene, watch, web):
    web.replies = [answer(503), answer()]
    scene.start().stop_beat()
    with sentry_at(web):
        watch.at("10:01")
        retry_now()
        watch.at("10:02")
    first, second = items(web, "event")
    assert first == second
    assert (first["level"], first["tags"]["cause"]) == ("error", "no_owner")
    assert "sentry_key=key" in web.received[0].headers["X-Sentry-Auth"]
    assert not sentry_sdk.is_initialized()


@pytest.mark.versions
def test_real_workers_check_in_while_running_hide_arguments_and_the_owner_closes_for_a_dead_one(cluster, web):
    secret = "-".join(["hunter", "two"])
    cluster.settings.update(
        TEST_SENTRY_DSN=dsn_of(web),
        HEALTH_SENTRY_MONITORS="monitor_beat_tasks",
        CELERY_IMPORTS=["tests.health.sentry", "tests.health.tasks"],
        JOBS_TASKS={club.held.name: {"attempts": 1, "lease": 3}},
        CELERY_BEAT_SCHEDULE={
            "held": entry(3600, club.held, args=["never"]),
            "job": entry(3600, tasks.leaky, args=[secret]),
            "plain": entry(3600, tasks.plain_leaky, kwargs={"pupil": secret}),
        },
    )
    cluster.beat(wait=False)
    worker = cluster.worker(concurrency=1)

    def statuses(slug):
        return [
            (item["status"], item["check_in_id"]) for item in items(web, "check_in") if item["monitor_slug"] == slug
        ]

    for name in ("job", "plain"):
        cluster.make_due(name)
        until(lambda name=name: len(statuses(name)) == 2)
        run = Run.objects.get(cursor__name=name)
        (error,) = (event for event in items(web, "event") if event["tags"]["job"] == run.job)
        assert (instant(error["tags"]["slot"]), str(error["tags"]["attempt"])) == (run.slot, "1")
        assert secret not in json.dumps(error)

    cluster.make_due("held")
    until(lambda: statuses("held") and "started" in Note.texts())
    run = Run.objects.get(cursor__name="held")
    assert (statuses("held"), run.outcome) == ([("in_progress", run.pk.hex)], None)
    worker.kill()
    assert until(lambda: statuses("held")[1:]) == [("error", run.pk.hex)]


@pytest.mark.parametrize(
    ("timing", "schedule"),
    [
        ({"kind": "cron", "line": "0 9 1-31 * 7"}, {"type": "crontab", "value": "0 9 * * 0"}),
        ({"kind": "cron", "line": "0 9 1-7 * mon"}, {"type": "interval", "value": 5, "unit": "week"}),
        ({"kind": "interval", "seconds": 7200}, {"type": "interval", "value": 2, "unit": "hour"}),
        ({"kind": "interval", "seconds": 5}, {"type": "interval", "value": 1, "unit": "minute"}),
        ({"kind": "clocked", "at": "2026-03-02T14:00+00:00"}, None),
    ],
)
def test_a_monitor_never_expects_a_slot_that_will_not_come(timing, schedule):
    table = timetable.parse({"anchor": "2026-01-01T00:00+00:00", **timing})
    config = monitors.config(table, Policy("job"), instant("14:00"))
    assert (config and config["schedule"]) == schedule


def test_different_names_never_share_a_monitor():
    names = ["a-b", "a.b", "A b", "7", "é", "x" * 200, "y" + "x" * 199]
    slugs = [monitors.slug(name) for name in names]
    assert (len(set(slugs)), slugs[0], max(map(len, slugs))) == (len(names), "a-b", 50)
