"""A page warns before a save that would surprise, and a task's status is what is true."""

import sys
from datetime import timedelta
from unittest import mock

import pytest
from celery.schedules import crontab
from django_celery_beat.clockedschedule import clocked
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, PeriodicTask, SolarSchedule

from teei.jobs import db, operations, timetable
from teei.jobs.models import Node, Run
from teei.jobs.reports.listing import tasks as listed_tasks
from tests.support.engine import at, ledger
from tests.support.forms import confirm
from tests.support.unguarded import REMOVALS, replaced

from .helpers import CLOCKS, CRONTABS, TASKS, act, entry, pin, said, save_anyway, submit, url

pytestmark = pytest.mark.django_db

REMOVALS["restoring as disabled"] = replaced("schedule.pins._was_switched_off", lambda _: False)
REMOVALS["ending a deleted task's pause"] = replaced("schedule.cursors.Pause", mock.Mock())
REMOVALS["telling a skip from a run"] = replaced("reports.status.TaskStatus._has_run", True)
REMOVALS["warning after a save"] = replaced("admin.forms.PeriodicTaskForm.warnings", lambda _: ())


def add(client, **typed):
    return submit(client, f"{TASKS}add/", **{"name": "digest", "task": "tests.club.tasks.note", **typed})


def status(client):
    return client.get(url("digest")).context["task_status"].status


def clock(time):
    return ClockedSchedule.objects.create(clocked_time=at(time)).pk


@pytest.mark.parametrize("owner_saw_it", [True, False])
@pytest.mark.parametrize("through", ["its page", "its crontab", "the list"])
def test_a_disabled_pinned_task_that_is_deleted_comes_back_disabled(admin_client, through, owner_saw_it):
    beat = pin(digest=entry())
    act(admin_client, "disable_tasks", "digest")
    if owner_saw_it:
        beat.tick()
    crontab_page = f"{CRONTABS}{CrontabSchedule.objects.get().pk}/delete/"
    if through == "the list":
        answer = act(admin_client, "delete_selected", "digest", post="yes")
    else:
        address = url("digest", "delete") if through == "its page" else crontab_page
        answer = admin_client.post(address, {"post": "yes"}, follow=True)
    assert "leaves it disabled: digest" in " ".join(said(answer))
    pin(digest=entry())
    assert status(admin_client) == "disabled"
    act(admin_client, "enable_tasks", "digest")
    beat = pin(digest=entry())
    PeriodicTask.objects.all().delete()
    assert beat.tick().row("digest").enabled


@pytest.mark.parametrize("guarded", [True, False])
def test_it_comes_back_disabled_when_code_deletes_it_too(remove_guard, guarded):
    beat = pin(digest=entry())
    (task := beat.row("digest")).enabled = False
    task.save()
    beat.tick()
    if not guarded:
        remove_guard("restoring as disabled")
    CrontabSchedule.objects.all().delete()
    assert beat.tick().row("digest").enabled != guarded


@pytest.mark.parametrize("guarded", [True, False])
def test_a_new_task_does_not_inherit_the_pause_of_a_deleted_one(admin_client, remove_guard, guarded):
    guarded or remove_guard("ending a deleted task's pause")
    add(admin_client, cron="@hourly")
    beat = pin()
    operations.pause(beat.row("digest"), who="ada")
    beat.row("digest").delete()
    beat.tick()
    add(admin_client, cron="@hourly")
    beat.tick().tick(db.now() + timedelta(hours=1))
    expected = ("scheduled", [None]) if guarded else ("paused", ["paused"])
    assert (status(admin_client), [skip for _, skip, _ in ledger()]) == expected


class TestAOneOff:
    @pytest.mark.parametrize("shown", ["skipped", "finished"], ids=["guarded", "control"])
    def test_that_fell_in_a_pause_is_skipped_and_not_finished(self, admin_client, remove_guard, shown):
        shown == "skipped" or remove_guard("telling a skip from a run")
        slot = db.now() + timedelta(hours=1)
        beat = pin(digest=entry(clocked(slot)))
        assert "Its one slot falls in the pause" in operations.pause(beat.row("digest"), who="ada")
        beat.tick(slot).tick(slot + timedelta(minutes=1))
        assert (status(admin_client), ledger()) == (shown, [(slot, "paused", 1)])
        assert [task["status"] for task in listed_tasks() if task["name"] == "digest"] == [shown]

    @pytest.fixture
    def spent(self, admin_client):
        beat = pin("2026-03-02 06:00", digest=entry(clocked(at("2026-03-02 07:00"))))
        beat.tick("2026-03-02 07:00").tick("2026-03-02 07:01")
        assert status(admin_client) == "finished"
        return beat

    @pytest.mark.parametrize("through", ["its page", "its clock"])
    def test_with_a_new_time_is_disabled_and_says_so(self, admin_client, spent, through):
        if through == "its page":
            answer = submit(admin_client, url("digest"), clocked=clock("2099-01-01"))
        else:
            address = f"{CLOCKS}{ClockedSchedule.objects.get().pk}/change/"
            answer = submit(admin_client, address, clocked_time_0="2099-01-01")
        assert "“digest”: It is disabled, so it does not run until it is enabled." in said(answer)
        assert status(admin_client) == "disabled"
        spent.tick()
        assert status(admin_client) == "disabled"

    def test_that_has_run_is_not_run_again_by_a_sweeping_action(self, admin_client, spent):
        assert "Left digest disabled" in said(act(admin_client, "enable_tasks", "digest"))[0]
        question = act(admin_client, "toggle_tasks", "digest")
        assert "stays disabled" in question.text
        confirm(admin_client, question)
        confirm(admin_client, admin_client.get(url("digest", "reset")))
        spent.tick()
        assert (status(admin_client), Run.objects.count()) == ("finished", 1)

    @pytest.mark.parametrize("guarded", [True, False])
    def test_that_is_dated_in_the_past_runs_only_after_a_warning(self, admin_client, remove_guard, guarded):
        if not guarded:
            remove_guard("asking before a save")
        answer = add(admin_client, clocked=clock("2026-03-02 07:00"), one_off="on")
        beat = pin()
        assert Run.objects.exists() != guarded
        if guarded:
            assert "2026-03-02 07:00 UTC, has passed, so it would run at once" in answer.text
            save_anyway(admin_client, answer)
            beat.tick()
            assert Run.objects.count() == 1

    def test_whose_clock_is_turned_back_gets_the_warning_too(self, admin_client):
        add(admin_client, clocked=(row := clock("2099-01-01")), one_off="on")
        answer = submit(admin_client, f"{CLOCKS}{row}/change/", clocked_time_0="2026-01-01")
        assert "would run at once" in answer.text
        assert ClockedSchedule.objects.get().clocked_time.year == 2099


@pytest.mark.parametrize(
    ("typed", "warning"),
    [
        ({"task": "tests.club.tasks.noet"}, "Did you mean &#x27;tests.club.tasks.note&#x27;"),
        ({"task": "tests.club.tasks.keyed"}, "missing a required argument"),
        ({"task": "tests.club.tasks.plain", "kwargs": '{"txet": 1}'}, "unexpected keyword argument"),
        ({"expires_0": "2026-01-01", "expires_1": "00:00"}, "beat disables it"),
        (
            {"expires_0": "2098-01-01", "expires_1": "00:00", "start_time_0": "2099-01-01", "start_time_1": "00:00"},
            "will never run",
        ),
    ],
)
def test_saving_a_task_that_cannot_do_its_work_gives_a_warning(admin_client, typed, warning):
    assert warning in add(admin_client, cron="@daily", **typed).text
    assert len(said(submit(admin_client, url("digest"), description="No second warning"))) == 1


def test_control_without_the_warnings_such_a_save_is_silent(admin_client, remove_guard):
    remove_guard("warning after a save")
    assert len(said(add(admin_client, cron="@daily", task="tests.club.tasks.noet"))) == 1


def test_a_task_that_only_a_worker_knows_needs_no_warning(admin_client, worker):
    worker.register()
    Node.objects.update(tasks=["billing.charge"])
    (message,) = said(add(admin_client, cron="@daily", task="billing.charge"))
    assert "added successfully" in message


def test_enabling_a_paused_task_says_that_it_is_held(admin_client):
    pin(digest=entry())
    act(admin_client, "disable_tasks", "digest")
    operations.pause(group="default", who="ada")
    done, held = said(act(admin_client, "enable_tasks", "digest"))
    assert (done, "held by a pause" in held) == ("Enabled 1 task(s).", True)


def test_the_preview_keeps_to_the_start_the_expiry_and_a_one_off(admin_client):
    start = {"start_time_0": "2099-01-01", "start_time_1": "07:00"}
    pin(digest=entry(crontab(0, 7), start_time=at("2099-01-01 07:00")))

    def firings(page):
        return [part[:10] for part in page.text.split('<time datetime="')[1:]]

    def live(**limits):
        return firings(admin_client.get(f"{TASKS}preview/", {"line": "0 7 * * *", **start, **limits}))

    days = [f"2099-01-0{day}" for day in range(1, 6)]
    assert firings(admin_client.get(url("digest"))) == live() == live(expires_0="20") == days
    assert firings(add(admin_client, cron="0 7 * * *", _preview="1", **start)) == days
    assert (live(expires_0="2099-01-03", expires_1="07:00"), live(one_off="on")) == (days[:2], days[:1])


@pytest.mark.parametrize("guarded", [True, False])
def test_a_solar_task_is_broken_until_beat_has_ephem_and_then_fires(admin_client, monkeypatch, remove_guard, guarded):
    guarded or remove_guard("trying again")
    solar = SolarSchedule.objects.create(event="solar_noon", latitude=12.5, longitude=3.25)
    PeriodicTask.objects.create(name="digest", task="tests.club.tasks.note", solar=solar)
    with monkeypatch.context() as in_beat:
        in_beat.setitem(sys.modules, "ephem", None)
        timetable._build.cache_clear()
        beat = pin()
    assert status(admin_client) == "broken"
    beat.tick(db.now() + timedelta(seconds=31))
    assert status(admin_client) == ("scheduled" if guarded else "broken")
    beat.tick(db.now() + timedelta(hours=25))
    assert Run.objects.filter(skip=None).exists() == guarded
