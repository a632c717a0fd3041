"""What Sentry makes of our check-ins: the real engine and the real SDK, with days passing in an instant."""

import random
import re
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from celery import current_app, shared_task
from celery.schedules import crontab, schedule, solar
from django.core import checks

from teei.health import checkins, monitors
from teei.jobs import RetryLater, job, timetable
from teei.jobs.models import Run
from teei.jobs.policies.policy import Policy
from tests.club import tasks as club
from tests.club.models import Member
from tests.health import tasks
from tests.health.scene import DAILY, MINUTELY, entry, instant
from tests.health.sentry import CeleryIntegration, sentry_at, sentry_sdk
from tests.health.sentry_crons import MINUTE, Crons, is_valid, next_expected
from tests.schedules.test_jitter import digest, named
from tests.support import driver
from tests.support.controls import must_fail

SECOND, HOUR, DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)
CLOCK = "to_timestamp(pg_sequence_last_value('test_clock'))"


class World:
    """The database's functions and Sentry share a clock, which stands still unless it is moved."""

    current = None

    def __init__(self, scene, web):
        self.scene, self.sentry = scene, Crons(web)
        self.now = instant("10:00")
        self.move_to(self.now)

    def move_to(self, time):
        self.sentry.take(self.now)
        self.now = instant(time)
        driver.sql("SELECT setval('test_clock', %(now)s)", now=int(self.now.timestamp()))
        self.sentry.take(self.now)

    def start(self, time="10:00", **table):
        self.move_to(time)
        self.scene.start(time, **table)
        return self

    def run(self, *times):
        for time in times:
            self.move_to(time)
            self.scene.run(self.now)
        self.sentry.take(self.now)
        return self.sentry


@pytest.fixture
def world(scene, web, monkeypatch):
    ours = "SELECT pg_get_functiondef(oid) AS text FROM pg_proc WHERE proname LIKE 'teei_jobs_%%'"
    with ExitStack() as stack:
        driver.sql("CREATE SEQUENCE test_clock")
        stack.callback(driver.sql, "DROP SEQUENCE test_clock")
        for function in driver.sql(ours):
            definition = function["text"].replace("%", "%%")
            driver.sql(re.sub(r"(clock|statement)_timestamp\(\)", CLOCK, definition))
            stack.callback(driver.sql, definition)
        stack.enter_context(sentry_at(web))
        monkeypatch.setattr(World, "current", World(scene, web))
        yield World.current


@job
def slow_sweep(run, seconds_a_row):
    def visit(member):
        World.current.move_to(World.current.now + seconds_a_row * SECOND)
        member.delete()

    run.sweep(Member.objects.order_by("pk"), visit)


@job
def put_off(run):
    if run.attempt == 1:
        raise RetryLater("Come back in five hours.", after=5 * 3600)


@shared_task(bind=True)
def plain_put_off(task):
    if not task.request.retries:
        raise task.retry(countdown=5 * 3600)


@pytest.fixture
def one_row_an_attempt(tune):
    tune("should yield", True)


def add_members(count):
    Member.objects.bulk_create(Member(name=str(number)) for number in range(count))


@pytest.mark.parametrize("renewing", [True, False])
def test_a_sweep_of_an_hour_does_not_time_out(world, one_row_an_attempt, monkeypatch, renewing):
    if not renewing:
        monkeypatch.setattr(checkins.CheckIn, "renew", lambda _: None)
    add_members(6)
    sentry = world.start(sweep=entry(DAILY, slow_sweep, args=[720])).run("14:00")

    assert (Run.objects.get().outcome, world.now) == ("succeeded", instant("15:12"))
    assert sentry.alarms == ([] if renewing else ["timed out"])


def test_a_sweep_of_many_short_attempts_stays_within_the_rate_limit(world, one_row_an_attempt, settings):
    settings.JOBS_TASKS = {slow_sweep.name: {"time_limit": 10}}
    add_members(40)
    sentry = world.start(sweep=entry(DAILY, slow_sweep, args=[8])).run("14:00")

    assert (sentry.alarms, sentry.statuses) == ([], ["in_progress"] * 6 + ["ok"])


@job
def takes_a_second(run):
    World.current.move_to(World.current.now + SECOND)


@job
def parent(run, times, child):
    for number in range(times):
        run.wait([run.start(current_app.tasks[child].using(name=number))])


def test_a_flow_that_waits_hours_for_a_child_does_not_time_out(world):
    sentry = world.start(flow=entry(DAILY, parent, args=[1, put_off.name])).run("14:00", "19:00:30")

    assert (sentry.alarms, sentry.statuses) == ([], ["in_progress", "in_progress", "ok"])


def test_a_flow_that_waits_many_times_in_a_minute_stays_within_the_rate_limit(world):
    sentry = world.start(flow=entry(DAILY, parent, args=[10, takes_a_second.name])).run("14:00")

    assert (sentry.alarms, sentry.statuses) == ([], ["in_progress", "in_progress", "ok"])


def test_a_run_that_waits_hours_for_its_retry_does_not_time_out(world):
    sentry = world.start(later=entry(DAILY, put_off)).run("14:00", "19:00:30")

    assert (sentry.alarms, sentry.statuses[-1]) == ([], "ok")


@pytest.mark.parametrize("task", [put_off, plain_put_off])
def test_it_does_time_out_if_its_retry_never_starts(world, settings, task):
    settings.JOBS_TASKS = {task.name: {"time_limit": 60}}
    sentry = world.start(later=entry(DAILY, task)).sentry
    world.move_to("14:00")
    assert world.scene.tick("14:00").worker.run_next() == ["failed"]
    world.move_to("19:01")
    assert sentry.alarms == []
    world.move_to("20:00")
    assert sentry.alarms == ["timed out"]


@pytest.mark.parametrize("eve", ["2026-03-28 12:00", "2025-10-25 12:00"])
def test_a_daily_interval_is_expected_on_time_over_a_clock_change(world, monkeypatch, eve):
    monkeypatch.setitem(vars(current_app._get_current_object()), "timezone", ZoneInfo("Europe/Berlin"))
    eve = instant(eve)
    sentry = world.start(eve - DAY, daily=entry(DAY)).run(eve)
    assert Run.objects.get().zone == "Europe/Berlin"

    world.move_to(eve + DAY + MINUTE)
    assert sentry.alarms == []
    world.move_to(eve + DAY + 2 * MINUTE)
    assert sentry.alarms == ["missed"]


def test_an_interval_at_the_end_of_a_minute_has_its_whole_grace(world):
    sentry = world.start("10:00:57", hourly=entry(HOUR)).run("11:00:57", "12:01:56")

    assert (sentry.alarms, sentry.statuses) == ([], ["in_progress", "ok"] * 2)


@pytest.mark.parametrize(
    ("mistake", "test"),
    [
        (
            {"timezone": "Europe/Berlin"},
            partial(test_a_daily_interval_is_expected_on_time_over_a_clock_change, eve="2026-03-28 12:00"),
        ),
        ({"checkin_margin": 1}, test_an_interval_at_the_end_of_a_minute_has_its_whole_grace),
    ],
)
def test_an_interval_in_its_own_zone_or_with_only_its_grace_is_missed(world, monkeypatch, request, mistake, test):
    config = monitors.config
    monkeypatch.setattr(monitors, "config", lambda *args: config(*args) | mistake)
    must_fail(test, request)


@pytest.mark.parametrize("thinning", [True, False])
def test_a_schedule_of_five_seconds_stays_within_the_rate_limit(world, monkeypatch, thinning):
    if not thinning:
        monkeypatch.setattr(checkins.CheckIn, "_stands_alone", lambda _: True)
    world.start(often=entry(5))
    sentry = world.run(*(world.now + 5 * step * SECOND for step in range(1, 25 if thinning else 6)))

    assert set(sentry.alarms) == (set() if thinning else {"rate limited"})
    if thinning:
        assert sentry.statuses == ["in_progress"] + ["ok"] * 3
        world.move_to("10:05")
        assert sentry.alarms == ["missed"]


def test_a_failure_among_quick_runs_is_told_once_a_minute(world):
    world.start(often=entry(5, tasks.moody)).run("10:00:05", "10:00:10")
    tasks.set_mood("fail")

    assert world.run("10:00:15", "10:00:20", "10:00:25").alarms == ["error"]


def test_catching_up_stays_within_the_rate_limit_and_leaves_nothing_open(world):
    sentry = world.start(every=entry(MINUTELY, club.every_slot)).run("10:20:10")

    assert (Run.objects.filter(outcome="succeeded").count(), sentry.alarms) == (20, [])
    assert sentry.monitors["every"].open == {}


def test_the_largest_options_still_make_a_monitor_that_sentry_accepts():
    table = timetable.parse({"kind": "cron", "line": "0 9 * * *"})
    for limit in (None, 9e8):
        policy = Policy("job", time_limit=limit, grace=9e8, critical_after=10**6)
        assert is_valid(monitors.config(table, policy, instant("14:00"), wait=400 * DAY))


def test_sentry_never_expects_a_slot_of_a_crontab_before_it_comes():
    choose = random.Random(0).choice
    fields = [
        ["0", "30", "*/20", "0-59", "5/25", "50-10"],
        ["2", "*", "0-23", "*/5", "1-3", "22-2"],
        ["*", "*", "1-31", "*/2", "25-31"],
        ["*", "1-12", "mar,oct"],
        ["*", "*", "0-6", "7", "fri-mon", "*/2"],
    ]
    for _ in range(40):
        line = " ".join(map(choose, fields))
        table = timetable.parse({"kind": "cron", "line": line, "zone": "Europe/Berlin"})
        config = monitors.config(table, Policy("job"), instant("14:00"))
        assert table.zone.key == "Europe/Berlin"
        for change in map(instant, ["2026-03-29 01:00", "2026-10-25 01:00"]):
            start = change - 2 * HOUR - SECOND
            slots = [table.before(start), *table.between(start, change + 2 * HOUR)]
            for slot, following in pairwise([*slots, table.after(slots[-1])]):
                assert next_expected(config, slot + SECOND) >= following, (line, slot)


def test_the_longest_gap_is_found_among_many_slots():
    table = timetable.parse({"kind": "cron", "line": "* * 13 * fri"})
    config = monitors.config(table, Policy("job"), instant("14:00"))

    assert config["schedule"] == {"type": "interval", "value": 426 * 24 * 60 + 1, "unit": "minute"}


TABLE = {
    "club.tasks.Nightly digest": entry(),
    "billing-daily": entry(task=club.plain),
    "billing-hourly": entry(crontab(0)),
    "poll [eu]": entry(30),
}
OURS = {"club-tasks-nightly-digest-f971c3", "billing-daily", "billing-hourly", "poll-eu-e98f56"}


@pytest.mark.parametrize(
    ("chosen", "slugs"),
    [
        (None, OURS),
        (False, set()),
        (" Off\n", set()),
        ([], set()),
        (["billing-*"], {"billing-daily", "billing-hourly"}),
        ("Billing-Hourly, poll [eu]", {"billing-hourly", "poll-eu-e98f56"}),
        ([club.plain.name], {"billing-daily"}),
    ],
)
def test_monitors_can_be_turned_off_or_chosen(scene, web, settings, chosen, slugs):
    settings.HEALTH_SENTRY_MONITORS = chosen
    sentry = Crons(web)
    with sentry_at(web):
        scene.start(**TABLE).run("14:00")
        sentry.take(scene.now)

    assert (Run.objects.filter(outcome="succeeded").count(), set(sentry.monitors)) == (4, slugs)


@pytest.fixture
def sdk_monitoring(web):
    """The SDK with `monitor_beat_tasks`, but without its patches, which would outlive the test."""
    integration = CeleryIntegration.__new__(CeleryIntegration)
    integration.monitor_beat_tasks, integration.exclude_beat_tasks = True, ["billing-h.*"]
    with sentry_at(web):
        sentry_sdk.get_client().integrations["celery"] = integration
        yield integration


def test_the_monitors_of_monitor_beat_tasks_are_kept_and_none_is_added(scene, web, settings, sdk_monitoring):
    beat = pytest.importorskip("sentry_sdk.integrations.celery.beat")
    if not hasattr(beat, "_apply_crons_data_to_schedule_entry"):
        pytest.skip("This SDK names its monitors only inside a running beat.")
    table = {**TABLE, "a." * 30 + "long name": entry(3600), "dusk": entry(solar("sunrise", 0, 0))}
    before, after = Crons(web), Crons(web)
    for name, each in table.items():
        timing = schedule(each["schedule"]) if isinstance(each["schedule"], int) else each["schedule"]
        stock_entry = SimpleNamespace(name=name, schedule=timing, options={})
        beat._apply_crons_data_to_schedule_entry(SimpleNamespace(app=current_app), stock_entry, sdk_monitoring)
    before.take(instant("10:00"))

    settings.HEALTH_SENTRY_MONITORS = "monitor_beat_tasks"
    scene.start("2026-03-01 10:00", **table).run("14:00")
    after.take(scene.now)

    assert Run.objects.filter(outcome="succeeded").count() == len(table)
    assert set(after.monitors) == set(before.monitors) == {"clubtasksnightly-digest", "billing-daily", "a" * 25}


@pytest.mark.parametrize(
    ("chosen", "warnings"),
    [
        (None, ["teei.W111"]),
        (True, []),
        ("monitor_beat_tasks", []),
        (["monitor_beat_tasks", "digest"], ["teei.W110"]),
        ({"digest": "slug"}, ["teei.W110"]),
    ],
)
def test_a_check_asks_whose_monitors_to_keep(settings, sdk_monitoring, chosen, warnings):
    settings.HEALTH_SENTRY_MONITORS = chosen

    assert [message.id for message in checks.run_checks(tags=["health"])] == warnings


@pytest.mark.parametrize(("time", "alarms"), [("09:04:57", []), ("09:08", ["missed"])])
def test_sentry_waits_out_the_jitter_and_no_longer(world, time, alarms):
    world.start("08:00", **{named(297): {"task": digest.name, "schedule": crontab(0, 9)}})
    assert world.run("09:04:57", f"2026-03-03 {time}").alarms == alarms
