"""Application code and fixtures write periodic tasks' rows, and expect what django-celery-beat's scheduler does."""

import json
from datetime import timedelta
from unittest import mock

import pytest
from celery import current_app, shared_task
from celery.schedules import crontab
from django.core.management import call_command
from django.utils import timezone
from django_celery_beat.models import ClockedSchedule, IntervalSchedule, PeriodicTask
from django_celery_beat.schedulers import ModelEntry

from teei.jobs import operations
from teei.jobs.admin import edits
from teei.jobs.models import Cursor, Run, Ticket
from tests.club import tasks
from tests.jobs.examples import raises, row, t
from tests.support import driver
from tests.support.engine import SimulatedBeat, entry, ledger
from tests.support.unguarded import REMOVALS, replaced

pytestmark = pytest.mark.django_db

REMOVALS["owed slots"] = replaced("owner.following._is_owed", lambda *_: False)
REMOVALS["telling an overwritten row"] = replaced("owner.following._is_overwritten", lambda *_: False)
REMOVALS["cancelling for a deleted task"] = replaced("owner.following.abandoned", list)


def make(**fields):
    if "clocked" not in fields:
        fields["interval"] = IntervalSchedule.objects.create(every=1, period="hours")
    PeriodicTask.objects.create(name="row", task=tasks.every_slot.name, **fields)


def edit(**fields):
    task = PeriodicTask.objects.get()
    vars(task).update(fields)
    task.save()


def remake(**fields):
    PeriodicTask.objects.get().delete()
    make(**fields)


def clock(time):
    return ClockedSchedule.objects.create(clocked_time=t(time))


def once_at(time):
    return {"one_off": True, "start_time": t(time)}


#: What the code does and when, and the runs that follow until 11:50.
STORIES = {
    "start_time moves to now": (
        {"09:00": make, "09:20": lambda: edit(start_time=t("09:20"))},
        "09:20 10:20 11:20",
    ),
    "start_time moves to a moment ago": (
        {"09:00": lambda: make(start_time=t("15:00")), "11:20": lambda: edit(start_time=t("11:19"))},
        "11:20",
    ),
    "start_time moves to now after a run": (
        {"09:00": make, "10:20": lambda: edit(start_time=t("10:20"))},
        "10:00 11:00",
    ),
    "and last_run_at is cleared": (
        {"09:00": make, "10:20": lambda: edit(start_time=t("10:20"), last_run_at=None)},
        "10:00 10:20 11:20",
    ),
    "start_time moves past the next slot": (
        {"09:00": make, "10:20": lambda: edit(start_time=t("11:30"))},
        "10:00 11:30",
    ),
    "a row is enabled after its start_time": (
        {"09:00": lambda: make(start_time=t("09:10"), enabled=False), "10:30": lambda: edit(enabled=True)},
        "10:30 11:30",
    ),
    "a spent one-off is enabled with a new start_time": (
        {"09:00": lambda: make(**once_at("09:10")), "09:40": lambda: edit(enabled=True, start_time=t("09:40"))},
        "09:10 09:40",
    ),
    "a spent one-off is enabled with its old start_time": (
        {"09:00": lambda: make(**once_at("09:10")), "09:40": lambda: edit(enabled=True)},
        "09:10 09:40",
    ),
    "a spent clocked row is enabled, twice": (
        {
            "09:00": lambda: make(one_off=True, clocked=clock("09:10")),
            "09:40": lambda: edit(enabled=True),
            "10:10": lambda: edit(args="[]", queue="celery"),
            "10:40": lambda: edit(enabled=True),
        },
        "09:10 09:40 10:40",
    ),
    "a spent clocked row is enabled with a start_time": (
        {
            "09:00": lambda: make(one_off=True, clocked=clock("09:10")),
            "09:40": lambda: edit(enabled=True, start_time=t("10:00")),
        },
        "09:10 10:00",
    ),
    "a one-off is made again": (
        {"09:00": lambda: make(**once_at("09:10")), "09:40": lambda: remake(**once_at("09:40"))},
        "09:10 09:40",
    ),
    "a clocked row is made again for the same time": (
        {
            "09:00": lambda: make(one_off=True, clocked=clock("09:10")),
            "09:40": lambda: remake(one_off=True, clocked=clock("09:10")),
        },
        "09:10 09:40",
    ),
    "an interval is made again, to start now": (
        {"09:00": make, "10:20": lambda: remake(start_time=t("10:20"))},
        "10:00 10:20 11:20",
    ),
}


def play(story, tick):
    """The times at which `tick` says that it ran the task."""
    ran = []
    for now in (t("09:00") + timedelta(minutes=minutes) for minutes in range(0, 180, 10)):
        with mock.patch.object(timezone, "now", lambda now=now: now):
            story.get(f"{now:%H:%M}", lambda: None)()
            ran += [f"{now:%H:%M}"] * tick(now)
    return " ".join(ran)


def stock_tick(now):
    with (
        mock.patch.object(type(current_app._get_current_object()), "now", lambda _: now),
        mock.patch.object(ModelEntry, "_default_now", lambda _: now),
    ):
        due = [each for each in map(ModelEntry, PeriodicTask.objects.filter(enabled=True)) if each.is_due()[0]]
        for each in due:
            next(each).save()
    return len(due)


def our_tick():
    beat = SimulatedBeat()

    def tick(now):
        beat.tick(now)
        waiting = list(Ticket.objects.values_list("pk", flat=True))
        return sum(driver.start(run_id, tasks.every_slot).succeed() for run_id in waiting)

    return tick


@pytest.mark.parametrize("name", STORIES)
def test_a_row_that_code_moves_enables_or_makes_again_runs_as_on_stock(name):
    story, expected = STORIES[name]
    assert play(story, stock_tick) == expected
    PeriodicTask.objects.all().delete()
    assert play(story, our_tick()) == expected


def test_a_start_time_that_has_come_would_otherwise_be_passed_over(remove_guard):
    remove_guard("owed slots")
    assert play(STORIES["start_time moves to now"][0], our_tick()) == "10:20 11:20"


def test_a_one_off_that_is_enabled_again_before_the_owner_looks_runs_again():
    row(**once_at("09:10"))
    beat = SimulatedBeat().tick(t("09:09:59")).tick(t("09:10"))
    assert driver.start(Run.objects.get().pk, tasks.every_slot).succeed()
    assert PeriodicTask.objects.filter(enabled=False).update(enabled=True)
    beat.tick(t("09:11"))
    assert ledger() == [(t("09:10"), "succeeded", 1), (t("09:11"), None, 1)]


def load_over(task, folder, /, **fields):
    fields = {"name": "theirs", "crontab": task.crontab_id, "date_changed": t("09:40").isoformat(), **fields}
    fixture = folder / "fixture.json"
    fixture.write_text(json.dumps([{"model": "django_celery_beat.periodictask", "pk": task.pk, "fields": fields}]))
    call_command("loaddata", fixture, verbosity=0)


@pytest.mark.parametrize("seen_at", ["09:45", "10:00"])
@pytest.mark.parametrize("fields", [{"task": tasks.plain.name}, {"task": tasks.note.name, "args": '["theirs"]'}])
def test_a_pinned_entry_comes_back_when_a_fixture_overwrites_its_row(tmp_path, fields, seen_at):
    beat = SimulatedBeat({"pinned": entry(crontab(0), "note")}).tick(t("09:30"))
    cursor = Cursor.objects.get()
    load_over(beat.row("pinned"), tmp_path, **fields)
    beat.tick(t(seen_at)).tick(t("10:01"))
    assert ledger("pinned") == ledger("theirs") == [(t("10:00"), None, 1)]
    assert Cursor.objects.get(name="pinned").pk == cursor.pk
    assert [change.overrides for change in beat.overrides()] == [{}]

    SimulatedBeat().tick(t("10:30"))  # The entry leaves the code, and takes only its own row along.
    assert dict(PeriodicTask.objects.values_list("name", "enabled")) == {"pinned": False, "theirs": True}


def test_the_entry_would_otherwise_stop(tmp_path, remove_guard):
    remove_guard("telling an overwritten row")
    beat = SimulatedBeat({"pinned": entry(crontab(0), "note")}).tick(t("09:30"))
    load_over(beat.row("pinned"), tmp_path, task=tasks.plain.name)
    beat.tick(t("09:45")).tick(t("10:01"))
    assert not Run.objects.filter(job=tasks.note.name).exists()


def test_pinned_rows_that_are_restored_under_each_others_ids_keep_their_cursors():
    beat = SimulatedBeat({"a": entry(crontab(0), "note"), "b": entry(crontab(0), "plain")}).tick(t("09:30"))
    cursors, a, b = dict(Cursor.objects.values_list("name", "pk")), beat.row("a"), beat.row("b")
    PeriodicTask.objects.all().delete()
    a.pk, b.pk = b.pk, a.pk
    PeriodicTask.objects.bulk_create([a, b])
    beat.tick(t("09:45")).tick(t("10:00"))
    assert set(Run.objects.values_list("cursor", "job")) == {(cursors["a"], a.task), (cursors["b"], b.task)}
    assert [change.overrides for change in beat.overrides()] == [{}, {}]


def test_a_new_name_alone_or_any_edit_in_the_admin_is_still_an_override():
    beat = SimulatedBeat({"pinned": entry(crontab(0), "note")}).tick(t("09:30"))
    edit(name="renamed")
    beat.tick(t("09:31"))
    with edits.recorded(mock.Mock(**{"user.get_username.return_value": "ann"}), [beat.row("renamed").pk]):
        edit(name="again", args='["other"]')
    beat.tick(t("09:32")).tick(t("09:33"))
    assert (PeriodicTask.objects.get().name, Cursor.objects.get().is_pinned) == ("again", True)


@pytest.fixture
def under_way():
    task = row(task=raises)
    beat = SimulatedBeat().tick(t("09:10")).tick(t("10:00"))
    return beat, task, driver.start(Run.objects.get().pk, raises)


@pytest.mark.parametrize("guarded", [True, False])
def test_deleting_a_periodic_task_cancels_its_run_in_a_backoff(under_way, remove_guard, guarded):
    beat, task, attempt = under_way
    if not guarded:
        remove_guard("cancelling for a deleted task")
    attempt.fail()
    task.delete()
    beat.tick(t("10:00:01"))
    expected = ("cancelled", "Its periodic task was deleted.") if guarded else (None, "")
    assert Run.objects.values_list("outcome", "reason").get() == expected


def test_an_attempt_outlives_its_periodic_task_and_has_no_successor_unless_someone_asks(under_way):
    beat, task, attempt = under_way
    task.delete()
    beat.tick(t("10:01"))
    assert attempt.fail()
    beat.tick(t("10:02"))
    assert ledger() == [(t("10:00"), "cancelled", 1)]
    operations.retry(attempt.run_id, who="ann")
    beat.tick(t("10:03"))
    assert ledger() == [(t("10:00"), None, 1)]


def test_deleting_a_periodic_task_cancels_its_backfill():
    task = row()
    beat = SimulatedBeat().tick(t("09:10"))
    call_command("jobs", "backfill", "row", "--from", "2026-03-01 01:00", "--to", "2026-03-01 03:00")
    task.delete()
    beat.tick(t("09:11"))
    assert list(Run.objects.values_list("outcome", flat=True)) == ["cancelled"] * 3


@shared_task(bind=True)
def tidies_up_and_retries(self):
    if not self.request.retries:
        PeriodicTask.objects.all().delete()
        raise self.retry(countdown=0)


def test_a_plain_tasks_own_retry_outlives_its_periodic_task_as_on_stock(worker):
    row(task=tidies_up_and_retries)
    beat = SimulatedBeat().tick(t("09:10")).tick(t("10:00"))
    worker.run_next()
    beat.tick(t("10:01"))
    assert worker.run_due() == ["succeeded"]
