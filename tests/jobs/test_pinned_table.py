"""The three-way merge of CELERY_BEAT_SCHEDULE, the row, and the last pin."""

from datetime import timedelta

import pytest
from celery.schedules import crontab
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from teei.jobs import operations
from teei.jobs.models import Cursor, Node, Run
from teei.jobs.owner import pins
from tests.support.engine import SimulatedBeat, at, entry, ledger

pytestmark = pytest.mark.django_db


def t(time, day=2):
    return at(f"2026-03-{day:02} {time}")


def edit(name, **fields):
    """As the admin does."""
    task = PeriodicTask.objects.get(name=name)
    if cron := fields.pop("cron", None):
        fields["crontab"] = CrontabSchedule.objects.create(minute=cron[0], hour=cron[1])
    for field, value in fields.items():
        setattr(task, field, value)
    task.save()


def slots(name=None):
    return [(slot, why) for slot, why, _ in ledger(name)]


def test_an_edit_of_the_timing_fires_nothing_until_the_new_time():
    beat = SimulatedBeat({"daily": entry(crontab(30, 13))}).tick(t("09:00"))
    edit("daily", cron=("0", "16"))
    beat.run_through(t("12:20"), t("16:20"), timedelta(minutes=10))
    assert slots() == [(t("16:00"), None)]


def test_an_edit_to_a_time_that_has_passed_today_waits_for_tomorrow():
    beat = SimulatedBeat({"daily": entry(crontab(30, 13))}).tick(t("09:00"))
    edit("daily", cron=("0", "10"))
    beat.tick(t("12:20")).tick(t("23:00")).tick(t("10:00", 3))
    assert slots() == [(t("10:00", 3), None)]


def test_an_edit_of_the_description_while_beat_is_down_drops_no_slot():
    table = {"daily": entry(crontab(0, 14))}
    SimulatedBeat(table).tick(t("13:00"))
    edit("daily", description="Sends the digest")
    SimulatedBeat(table).tick(t("15:00"))
    assert slots() == [(t("14:00"), None)]


def test_an_override_survives_restarts_and_new_pins_of_other_fields():
    SimulatedBeat({"daily": entry(crontab(0, 14), "note", args=["a"])}).tick(t("09:00"))
    edit("daily", cron=("0", "16"))
    beat = SimulatedBeat({"daily": entry(crontab(0, 15), "note", args=["b"])}).tick(t("10:00"))
    task = beat.row("daily")
    assert (task.crontab.hour, task.args) == ("16", '["b"]')
    (change,) = pins.changes(beat.table)
    assert [side["line"] for side in change.overrides.pop("schedule")] == ["0 15 * * *", "0 16 * * *"]
    assert (change.action, change.overrides) == ("keep", {})

    operations.reset_to_pinned(task, who="test")
    beat.tick(t("11:00")).tick(t("17:00"))
    assert slots() == [(t("15:00"), None)]


def test_a_removed_entry_is_retired_and_revives_without_a_stampede():
    table = {"hourly": entry(crontab(0))}
    SimulatedBeat(table).tick(t("09:30")).tick(t("10:00"))
    Run.objects.get().ticket.delete()
    SimulatedBeat({}).tick(t("10:30")).tick(t("12:00"))
    assert (PeriodicTask.objects.get().enabled, bool(Cursor.objects.get().retired_at)) == (False, True)
    SimulatedBeat(table).tick(t("13:30")).tick(t("14:00"))
    assert ledger() == [(t("10:00"), None, 1), (t("11:00"), "disabled", 3), (t("14:00"), None, 1)]


def test_a_row_that_a_person_disabled_stays_disabled_through_a_revival():
    table = {"hourly": entry(crontab(0))}
    SimulatedBeat(table).tick(t("09:30"))
    edit("hourly", enabled=False)
    for pinned in (table, {}, table):
        SimulatedBeat(pinned).tick(t("10:30"))
        assert not PeriodicTask.objects.get().enabled


def test_a_renamed_entry_keeps_its_history_and_its_place_in_time():
    SimulatedBeat({"old": entry(timedelta(hours=2))}).tick(t("08:00")).tick(t("10:00"))
    SimulatedBeat({"new": entry(timedelta(hours=2))}).run_through(t("11:00"), t("13:00"), timedelta(hours=1))
    assert slots("new") == slots() == [(t("10:00"), None), (t("12:00"), None)]
    assert PeriodicTask.objects.get().name == "new"


def test_a_pinned_row_that_was_deleted_with_its_crontab_is_restored():
    beat = SimulatedBeat({"hourly": entry(crontab(0))}).tick(t("09:30")).tick(t("10:00"))
    CrontabSchedule.objects.all().delete()
    beat.tick(t("11:00"))
    assert slots("hourly") == [(t("10:00"), None), (t("11:00"), None)]
    assert PeriodicTask.objects.get().total_run_count == 2


def test_a_pinned_row_that_someone_deleted_and_made_again_is_still_one_task():
    beat = SimulatedBeat({"hourly": entry(crontab(0))}).tick(t("09:30"))
    task = PeriodicTask.objects.get()
    task.delete()
    task.pk = None
    task.save()
    beat.tick(t("09:40")).tick(t("10:00"))
    assert (slots(), Cursor.objects.count()) == ([(t("10:00"), None)], 1)


def test_a_new_offset_neither_doubles_nor_drops_the_slot_that_was_due():
    SimulatedBeat({"often": entry(crontab("*/5"))}).tick(t("11:58"))
    SimulatedBeat({"often": entry(crontab("1-59/5"))}).run_through(t("12:00:30"), t("12:06:30"))
    assert slots() == [(t("12:00"), None), (t("12:01"), "retimed"), (t("12:06"), None)]


def test_a_minute_picked_at_each_start_never_repeats_the_day():
    SimulatedBeat({"daily": entry(crontab(10, 3))}).tick(t("03:00")).tick(t("03:10"))
    SimulatedBeat({"daily": entry(crontab(40, 3))}).tick(t("03:20")).tick(t("03:40")).tick(t("03:40", 3))
    assert slots() == [(t("03:10"), None), (t("03:40"), "retimed"), (t("03:40", 3), None)]


def test_an_interval_picked_at_each_start_still_comes_due():
    for day in range(1, 10):
        SimulatedBeat({"weekly": entry(timedelta(days=7, seconds=day))}).tick(t("09:00", day))
    assert slots() == [(t("09:00:08", 8), None)]


def test_old_code_leaves_a_newer_table_alone_until_its_beats_are_gone():
    old, new = {"a": entry(crontab(0, 14))}, {"a": entry(crontab(0, 15)), "b": entry(60, "note")}
    SimulatedBeat(old).tick(t("09:00"))
    newer = SimulatedBeat(new).tick(t("09:01"))
    newer.stand_by(seen=t("09:02"))

    def state():
        return sorted((task.name, task.crontab and task.crontab.hour) for task in PeriodicTask.objects.enabled())

    older = SimulatedBeat(old).tick(t("09:02"))
    assert state() == [("a", "15"), ("b", None)]
    Node.objects.update(stopped=True)  # A rollback.
    older.tick(t("09:03"))
    assert state() == [("a", "14")]


def test_an_entry_that_can_no_longer_be_read_leaves_its_row_running():
    SimulatedBeat({"hourly": entry(crontab(0))}).tick(t("09:30"))
    beat = SimulatedBeat({"hourly": entry("every hour")}).tick(t("10:00"))
    assert "is not a number of seconds" in beat.table.problems["hourly"]
    assert slots() == [(t("10:00"), None)]


def test_an_entry_that_the_database_refuses_does_not_stop_the_rest(caplog):
    table = {"bad": entry(crontab(0), options={"queue": "q" * 300}), "good": entry(crontab(0), "note")}
    SimulatedBeat(table).tick(t("09:30")).tick(t("10:00"))
    assert slots("good") == [(t("10:00"), None)]
    assert "['bad'] cannot be applied" in caplog.text
