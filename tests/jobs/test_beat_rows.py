"""django-celery-beat's rows, and entries as projects write them, mean what they meant."""

import json
import threading
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from celery import Celery, schedules, shared_task
from celery.schedules import crontab
from django.utils import timezone
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule

from teei.jobs import db
from teei.jobs.models import Cursor, Run
from teei.jobs.owner import entries
from tests.club import tasks
from tests.club.models import Note
from tests.support.engine import SimulatedBeat, at, entry, ledger
from tests.support.waiting import until

pytestmark = pytest.mark.django_db


def t(time, day=2):
    return at(f"2026-03-{day:02} {time}")


def row(saved="09:00", task=tasks.every_slot, **fields):
    if not fields.keys() & {"crontab", "solar", "clocked"}:
        fields["interval"] = IntervalSchedule.objects.create(every=1, period="hours")
    made = PeriodicTask.objects.create(name="row", task=task.name, **fields)
    PeriodicTask.objects.update(date_changed=t(saved))
    return made


def run_day(start="09:10", end="14:10"):
    SimulatedBeat().run_through(t(start), t(end), timedelta(minutes=10))
    return [slot for slot, skip, _ in ledger() if not skip]


def test_the_first_start_goes_on_from_last_run_at():
    row(last_run_at=t("08:20"), total_run_count=40)
    assert run_day(end="11:00") == [t("09:20"), t("10:20")]
    task = PeriodicTask.objects.get()
    assert (task.last_run_at, task.total_run_count) == (t("10:20"), 42)


def test_the_first_start_does_not_repeat_what_stock_beat_just_ran():
    row(crontab=CrontabSchedule.objects.create(minute="0"), last_run_at=t("09:00:00.02"))
    assert run_day(end="10:10") == [t("10:00")]


def test_the_first_start_after_a_long_silence_runs_one_slot_even_with_catch_up_all():
    row(last_run_at=t("09:00") - timedelta(days=100))
    SimulatedBeat().tick(t("09:10"))
    assert [(skip, count) for _, skip, count in ledger()] == [("missed", 2399), (None, 1)]


def test_start_time_and_expires_bound_the_slots_and_expiry_disables_the_row():
    row(start_time=t("10:30"), expires=t("12:30"))
    SimulatedBeat().run_through(t("09:10"), t("14:10"), timedelta(minutes=10))
    assert [slot for slot, _, _ in ledger()] == [t("10:30"), t("11:30")]
    assert not PeriodicTask.objects.get().enabled


def test_a_one_off_runs_once_and_again_only_if_it_is_enabled_again():
    row(one_off=True)
    assert run_day(end="12:10") == [t("10:00")]
    assert PeriodicTask.objects.filter(enabled=False).update(enabled=True) == 1
    assert run_day("12:20") == [t("10:00"), t("13:00")]


def test_a_one_off_that_stock_beat_ran_does_not_run_again():
    row(one_off=True, total_run_count=1, last_run_at=t("08:00"))
    assert run_day() == []
    assert not PeriodicTask.objects.get().enabled


@pytest.mark.parametrize("time", ["08:00", "11:05"])
def test_a_clocked_row_runs_once_even_if_its_time_had_passed_when_it_was_saved(time):
    row(clocked=ClockedSchedule.objects.create(clocked_time=t(time)), one_off=True)
    assert run_day() == [t(time)]
    assert not PeriodicTask.objects.get().enabled


def test_a_spent_clocked_row_can_be_given_a_new_time():
    row(clocked=ClockedSchedule.objects.create(clocked_time=t("10:00")), one_off=True)
    run_day(end="11:00")
    PeriodicTask.objects.update(clocked=ClockedSchedule.objects.create(clocked_time=t("11:05")), enabled=True)
    assert run_day("11:10") == [t("10:00"), t("11:05")]


def test_a_solar_row_runs_at_its_event():
    row(solar=SolarSchedule.objects.create(event="solar_noon", latitude=51.48, longitude=0))
    (slot,) = run_day()
    assert t("12:11") < slot < t("12:13")


@pytest.mark.parametrize(
    ("weekday", "days"), [("7", [8]), ("1-7", [2, 3, 4, 5, 6, 7, 8]), (" mon-FRI ", [2, 3, 4, 5, 6])]
)
def test_weekdays_are_read_as_cron_reads_them(weekday, days):
    row(crontab=CrontabSchedule.objects.create(minute="0", hour="12", day_of_week=weekday))
    SimulatedBeat().tick(t("10:00")).tick(t("13:00", 8))
    assert [slot.day for slot, _, _ in ledger()] == days


def test_a_change_made_with_update_is_noticed():
    row()
    beat = SimulatedBeat().tick(t("09:10"))
    IntervalSchedule.objects.update(every=30, period="minutes")
    beat.tick(t("09:11")).tick(t("09:30"))
    assert ledger() == [(t("09:30"), None, 1)]


@pytest.mark.parametrize("change", [lambda rows: rows.update(enabled=False), lambda rows: rows._raw_delete("default")])
def test_a_row_stopped_a_moment_before_its_slot_does_not_fire(change):
    row()
    beat = SimulatedBeat().tick(t("09:59:59"))
    change(PeriodicTask.objects.all())
    beat.tick(t("10:00")).tick(t("10:01"))
    assert ledger() == [(t("10:00"), "disabled", 1)]


def test_a_mended_row_catches_up():
    row(args="oops")
    beat = SimulatedBeat().tick(t("09:10")).tick(t("10:10"))
    PeriodicTask.objects.update(args="")
    beat.tick(t("10:20"))
    assert (ledger(), Cursor.objects.get().problem) == ([(t("10:00"), None, 1)], "")


def test_a_row_routes_its_message_as_it_did(worker, broker):
    route = {"queue": "reports", "priority": 9, "headers": '{"tenant": "a"}'}
    row(task=tasks.plain, kwargs='{"text": "hello"}', **route)
    SimulatedBeat().tick(t("10:00"))
    worker.send()
    message = json.loads(broker.rpop("reports\x06\x169"))
    expected = {"tenant": "a", "periodic_task_name": "row", "celery_beat_task": True}
    assert expected.items() <= message["headers"].items()
    worker.deliver(message)
    assert Note.texts() == ["hello"]


def test_an_exchange_and_a_routing_key_are_kept(worker, broker):
    broker.sadd("_kombu.binding.media", "media.video\x06\x16\x06\x16videos")
    row(task=tasks.plain, exchange="media", routing_key="media.video")
    SimulatedBeat().tick(t("10:00"))
    worker.send()
    assert worker.fetch("videos")["properties"]["delivery_info"] == {"exchange": "media", "routing_key": "media.video"}


@pytest.mark.parametrize("options", [{"expires": 60}, {"expires": timedelta(minutes=1)}, {"expire_seconds": 60}])
def test_an_expires_option_becomes_max_late(options):
    SimulatedBeat({"e": entry(crontab(0), "plain", options=options)}).tick(t("09:30")).tick(t("10:02"))
    assert (ledger(), PeriodicTask.objects.get().expire_seconds) == ([(t("10:00"), "late", 1)], 60)


@shared_task(bind=True)
def takes_a_timedelta(self, span):
    Note.write(f"{span!r} {self.request.timelimit[1]}")


def test_timedelta_arguments_and_other_options_are_kept(worker):
    table = {"e": entry(crontab(0), takes_a_timedelta, args=[timedelta(hours=1)], options={"soft_time_limit": 7})}
    SimulatedBeat(table).tick(t("09:30")).tick(t("10:00"))
    worker.drain()
    assert Note.texts() == ["datetime.timedelta(seconds=3600) 7"]


def test_a_countdown_waits_in_the_database():
    SimulatedBeat({"e": entry(crontab(0), "plain", options={"countdown": 90})}).tick(t("09:30")).tick(t("10:00"))
    assert Run.objects.get().ticket.due_at == t("10:01:30")


def test_a_nowfun_gives_an_entry_its_zone():
    tokyo = crontab(0, 19, nowfun=lambda: timezone.now().astimezone(ZoneInfo("Asia/Tokyo")))
    SimulatedBeat({"e": entry(tokyo)}).tick(t("09:30")).tick(t("10:00"))
    assert ledger() == [(t("10:00"), None, 1)]


def test_entries_added_in_code_are_pinned_too():
    app = Celery(set_as_current=False, fixups=[])
    app.on_after_finalize.connect(
        lambda sender, **_: sender.add_periodic_task(30, tasks.plain.s("x"), name="added", expires=10), weak=False
    )
    pin = entries.read(app).pins["added"]
    assert (pin["args"], pin["schedule"]["seconds"], pin["expire_seconds"]) == ('["x"]', 30, 10)


class WhenAsked(schedules.BaseSchedule):
    def __init__(self):
        super().__init__()
        self.wanted, self.asked = threading.Event(), []

    def is_due(self, last_run_at):
        self.asked.append(last_run_at)
        due = self.wanted.is_set()
        self.wanted.clear()
        return schedules.schedstate(due, 0)


class Hangs(schedules.schedule):
    released = threading.Event()

    def is_due(self, last_run_at):
        self.released.wait()
        raise RuntimeError("no idea")


def test_a_custom_schedule_is_polled_and_one_that_hangs_holds_up_nothing():
    custom = WhenAsked()
    beat = SimulatedBeat({"custom": entry(custom, "note"), "hangs": entry(Hangs(1), "plain"), "usual": entry(0.05)})
    try:
        until(lambda: beat.tick() and custom.asked and ledger("usual"))
        assert ledger("custom") == []
        custom.wanted.set()
        ((slot, _, _),) = until(lambda: beat.tick() and ledger("custom"))
        until(lambda: custom.asked[-1] == slot)
        Hangs.released.set()
        assert "no idea" in until(lambda: beat.tick() and Cursor.objects.get(name="hangs").problem)
        assert len(ledger("custom")) == 1
        assert slot < db.now()
    finally:
        Hangs.released.set()
        beat.owner.stop()
