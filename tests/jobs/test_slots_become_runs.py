from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from celery.schedules import crontab
from django.db import connection
from django_celery_beat.models import CrontabSchedule, IntervalSchedule, PeriodicTask
from django_celery_beat.tzcrontab import TzAwareCrontab

from teei.jobs.models import Cursor, Run
from tests.club.models import Note
from tests.support.engine import SimulatedBeat, at, drop_index, entry, ledger

pytestmark = pytest.mark.django_db

BERLIN = ZoneInfo("Europe/Berlin")


def test_a_slot_becomes_a_run_that_takes_effect(worker):
    SimulatedBeat({"daily": entry(crontab(0, 14), "note")}).tick("2026-03-02 10:00").tick("2026-03-02 14:00")
    assert worker.drain() == ["SUCCESS"]
    assert ledger() == [(at("2026-03-02 14:00"), "succeeded", 1)]
    assert Note.texts() == ["tick 2026-03-02T14:00:00+00:00"]
    row = PeriodicTask.objects.get()
    assert (row.last_run_at, row.total_run_count) == (at("2026-03-02 14:00"), 1)


def test_restarting_daily_does_not_put_off_a_weekly_interval():
    start = at("2026-03-02 09:00")
    for day in range(9):
        SimulatedBeat({"weekly": entry(timedelta(days=7))}).tick(start + timedelta(days=day))
        assert Run.objects.count() == (day >= 7)
    assert ledger() == [(start + timedelta(days=7), None, 1)]


@pytest.mark.parametrize("passes", [["10:00", "13:59", "14:00", "14:01"], ["10:00", "13:00", "19:00"]])
def test_a_daily_slot_runs_once_however_beat_comes_and_goes(passes):
    for time in passes:
        SimulatedBeat({"daily": entry(crontab(0, 14), "note")}).tick(f"2026-03-02 {time}")
    assert ledger() == [(at("2026-03-02 14:00"), None, 1)]


@pytest.mark.parametrize(
    ("day", "hourly_runs", "daily_slot"),
    [("2026-10-25", 25, "2026-10-25 02:30+02:00"), ("2026-03-29", 23, "2026-03-29 03:00+02:00")],
)
def test_a_day_when_the_clocks_change(day, hourly_runs, daily_slot):
    midnight = at(day).replace(tzinfo=BERLIN)
    start, end = (
        at(moment.astimezone(ZoneInfo("UTC")).isoformat()) for moment in (midnight, midnight + timedelta(days=1))
    )
    table = {"hourly": entry(TzAwareCrontab("30", tz=BERLIN)), "daily": entry(TzAwareCrontab("30", "2", tz=BERLIN))}
    SimulatedBeat(table).run_through(start, end, step=timedelta(minutes=30))
    assert len(ledger("hourly")) == hourly_runs
    assert ledger("daily") == [(at(daily_slot), None, 1)]


def test_a_job_sees_its_slot_in_the_zone_of_its_schedule(worker):
    beat = SimulatedBeat({"daily": entry(TzAwareCrontab("0", "7", tz=BERLIN), "note")})
    beat.tick("2026-07-01 00:00").tick("2026-07-01 05:00")
    worker.drain()
    assert Note.texts() == ["tick 2026-07-01T07:00:00+02:00"]


@pytest.mark.parametrize(
    ("breakage", "named"),
    [
        ("crontabschedule SET day_of_month = '30', month_of_year = '2' WHERE minute = '1'", "never"),
        ("crontabschedule SET timezone = 'Mars/Olympus' WHERE minute = '1'", "Mars/Olympus"),
        ("crontabschedule SET hour = '25' WHERE minute = '1'", "25"),
        ("periodictask SET headers = '[]' WHERE name = 'broken'", "headers must be a JSON object"),
        ("periodictask SET args = '[1,' WHERE name = 'broken'", "args are not valid JSON"),
        ("periodictask SET kwargs = '[1]' WHERE name = 'broken'", "kwargs must be a JSON object"),
        ("periodictask SET crontab_id = NULL WHERE name = 'broken'", "no schedule"),
    ],
)
def test_a_broken_row_is_reported_and_the_others_run(breakage, named, caplog):
    PeriodicTask.objects.create(name="broken", task="x", crontab=CrontabSchedule.objects.create(minute="1"))
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE django_celery_beat_{breakage}")
    SimulatedBeat({"fine": entry(crontab())}).run_through("2026-03-02 10:00", "2026-03-02 10:03")
    assert (len(ledger("fine")), ledger("broken")) == (3, [])
    assert named in Cursor.objects.get(name="broken").problem
    assert caplog.text.count("'broken' cannot be scheduled") == 1


def test_a_row_that_fails_in_a_way_no_check_foresaw_does_not_stop_the_rest():
    every_minute = IntervalSchedule.objects.create(every=1, period="minutes")
    # It is valid JSON, but PostgreSQL's jsonb cannot hold it.
    PeriodicTask.objects.create(name="broken", task="x", interval=every_minute, headers='{"a": "\\u0000"}')
    SimulatedBeat({"fine": entry(crontab())}).run_through("2026-03-02 10:00", "2026-03-02 10:03")
    assert (len(ledger("fine")), ledger("broken")) == (3, [])
    assert Cursor.objects.get(name="broken").problem


def rewound_cursor_makes_runs():
    beat = SimulatedBeat({"daily": entry(crontab(0, 14))}).tick("2026-03-02 10:00").tick("2026-03-02 14:00")
    Cursor.objects.update(position=at("2026-03-02 10:00"), wake_at=at("2026-03-02 14:00"))
    beat.tick("2026-03-02 14:01")
    return Run.objects.count()


def test_a_slot_cannot_have_two_runs():
    assert rewound_cursor_makes_runs() == 1


def test_without_its_index_a_slot_has_two_runs():
    drop_index("teei_one_per_slot")
    assert rewound_cursor_makes_runs() == 2
