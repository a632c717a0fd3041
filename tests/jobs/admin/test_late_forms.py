"""A page may be answered long after it was drawn. It changes what its user changed, and acts on what it showed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from celery.schedules import crontab
from django.db import connections
from django.test import Client
from django_celery_beat.models import CrontabSchedule, IntervalSchedule, PeriodicTask

from teei.jobs import db, operations
from teei.jobs.models import Pause, Run
from tests.support.engine import at
from tests.support.forms import confirm
from tests.support.unguarded import REMOVALS, replaced
from tests.support.waiting import until

from .helpers import CRONTABS, INTERVALS, TASKS, act, entry, pin, said, save, save_anyway, submit, url

pytestmark = pytest.mark.django_db

REMOVALS["merging a form"] = replaced("admin.merging.MergingForm._merge", lambda _: None)
REMOVALS["saving in turn"] = replaced("admin.row_admin.TAKE_TURNS", "SELECT")
REMOVALS["matching periods"] = replaced("operations.backfilling._served_by", lambda *_: [])
REMOVALS["keeping to a dry run"] = replaced("operations.backfilling._as_listed", lambda _, slots, __: slots)


def digest(*columns):
    return PeriodicTask.objects.values_list(*columns).get(name="digest")


@pytest.mark.parametrize("guarded", [True, False])
def test_saving_an_old_form_keeps_what_was_changed_elsewhere(admin_client, remove_guard, guarded):
    pin(digest=entry())
    opened = admin_client.get(url("digest"))
    submit(admin_client, url("digest"), cron="0 9 * * *", enabled="")
    if not guarded:
        remove_guard("merging a form")
    answer = save(admin_client, opened, description="New")
    kept = digest("enabled", "crontab__hour", "description") == (False, "9", "New")
    assert kept == ("changed elsewhere while you edited: Enabled, Cron line" in said(answer)[0]) == guarded


def test_an_old_form_keeps_any_other_field_too_even_after_an_error(admin_client):
    pin(digest=entry(description="Two\nlines", start_time=at("2026-01-01")))
    opened = admin_client.get(url("digest"))
    elsewhere = {
        "task": "tests.club.tasks.plain",
        "args": '["a"]',
        "one_off": True,
        "priority": 0,
        "description": "A\nB\n",
        "crontab": None,
        "interval": IntervalSchedule.objects.create(every=1, period="days").pk,
        "start_time": None,
        "expires": at("2099-01-01 00:00:00.123"),
    }
    PeriodicTask.objects.update(**elsewhere)
    save(admin_client, save(admin_client, opened, queue="slow", kwargs="{"), kwargs="{}")
    assert digest("queue", *elsewhere) == ("slow", *elsewhere.values())


def test_two_changes_to_one_field_are_shown_before_one_replaces_the_other(admin_client):
    pin(digest=entry())
    opened = admin_client.get(url("digest"))
    submit(admin_client, url("digest"), cron="0 9 * * *", queue="slow")
    previewed = save(admin_client, opened, cron="0 8 * * *", queue="fast", _preview="1")
    warned = save(admin_client, previewed)
    assert "this was changed to “slow”" in warned.text
    assert "this was changed to “0 9 * * * UTC”" in previewed.text
    assert digest("crontab__hour", "queue") == ("9", "slow")
    save(admin_client, warned)
    assert digest("crontab__hour", "queue") == ("8", "fast")


@pytest.mark.parametrize("guarded", [True, False])
def test_of_two_saves_at_the_same_instant_the_second_is_warned(transactional_db, admin_client, remove_guard, guarded):
    guarded or remove_guard("saving in turn")
    pin(digest=entry())
    opened, other = admin_client.get(url("digest")), Client()
    other.cookies.update(admin_client.cookies)

    def save_too():
        with closing(connections["default"]):
            return save(other, opened, queue="fast")

    with ThreadPoolExecutor(1) as elsewhere, db.atomic():
        save(admin_client, opened, queue="slow")
        second = elsewhere.submit(save_too)
        until(lambda: db.rows("SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert (digest("queue") == ("slow",)) == ("this was changed to “slow”" in second.result().text) == guarded


def test_an_old_form_of_a_schedule_row_keeps_what_was_changed_elsewhere(admin_client):
    pin(digest=entry(), often=entry(60, "plain"))
    pages = [f"{CRONTABS}{CrontabSchedule.objects.get().pk}", f"{INTERVALS}{IntervalSchedule.objects.get().pk}"]
    cron, interval = (admin_client.get(f"{page}/change/") for page in pages)
    CrontabSchedule.objects.update(hour="9")
    IntervalSchedule.objects.update(period="minutes")
    save(admin_client, cron)
    save(admin_client, interval, every=5)
    assert (digest("crontab__hour"), str(IntervalSchedule.objects.get())) == (("9",), "every 5 minutes")


def test_a_shared_interval_changes_only_for_the_tasks_that_were_named(admin_client):
    pin(digest=entry(60), other=entry(60, "plain"))
    interval = IntervalSchedule.objects.get()
    question = submit(admin_client, f"{INTERVALS}{interval.pk}/change/", every=5)
    assert "2 tasks share this interval schedule, and all would change: digest, other." in question.text
    PeriodicTask.objects.create(name="third", task="x", interval=interval)
    question = save_anyway(admin_client, question)
    assert ("digest, other, third" in question.text, digest("interval__every")) == (True, (60,))
    save_anyway(admin_client, question)
    assert digest("interval__every") == (5,)


def test_control_without_the_question_a_shared_interval_changes_for_all(admin_client, remove_guard):
    remove_guard("asking before a save")
    pin(digest=entry(60), other=entry(60, "plain"))
    submit(admin_client, f"{INTERVALS}{IntervalSchedule.objects.get().pk}/change/", every=5)
    assert digest("interval__every") == (5,)


def test_deleting_a_schedule_spares_a_task_that_its_question_did_not_list(admin_client):
    pin(digest=entry(60))
    interval = IntervalSchedule.objects.get()
    admin_client.get(address := f"{INTERVALS}{interval.pk}/delete/")
    PeriodicTask.objects.create(name="newcomer", task="x", interval=interval)
    assert "newcomer, which was given this schedule" in admin_client.post(address, {"post": "yes"}).text
    assert PeriodicTask.objects.count() == 2
    admin_client.get(address)
    admin_client.post(address, {"post": "yes"})
    assert not PeriodicTask.objects.exists()


@pytest.mark.parametrize("verb", ["reset", "toggle"])
def test_an_old_question_does_not_enable_what_has_since_been_disabled(admin_client, verb):
    pin(digest=entry())
    PeriodicTask.objects.update(queue="slow")
    question = admin_client.get(url("digest", verb))
    act(admin_client, "disable_tasks", "digest")
    again = confirm(admin_client, question)
    assert ("has changed since" in again.text, digest("enabled")) == (True, (False,))
    assert {"reset": "enabled from no back to yes", "toggle": "will be enabled"}[verb] in again.text
    confirm(admin_client, again)
    assert digest("enabled") == (True,)


@pytest.mark.parametrize("group", [None, "default"])
def test_an_old_question_does_not_end_a_newer_pause(admin_client, group):
    pin(digest=entry())
    scope = {"group": group} if group else {"task": PeriodicTask.objects.get()}
    operations.pause(**scope, until=db.now() + timedelta(hours=1), who="ada")
    question = admin_client.get(f"{TASKS}groups/resume/?group=default" if group else url("digest", "resume"))
    operations.pause(**scope, who="bob", why="Charges twice")
    assert "Charges twice" in confirm(admin_client, question).text
    assert Pause.reaching_past(db.now()).get().who == "bob"


def test_an_old_question_does_not_run_other_arguments(admin_client):
    pin(digest=entry())
    question = admin_client.get(url("digest", "run"))
    PeriodicTask.objects.update(args='["other"]')
    assert "has changed since" in confirm(admin_client, question).text
    assert not Run.objects.exists()


class TestADryRun:
    ASKED = {"start": "2026-03-01", "end": "2026-03-31", "why": "Outage"}

    @pytest.fixture
    def queue(self, admin_client):
        self.beat = pin("2026-03-02 08:00", digest=entry())
        listed = admin_client.post(url("digest", "backfill"), {**self.ASKED, "_apply": "Dry run"})
        assert "2 slots to run" in listed.text
        button = listed.context["form"].dry_run["range"]
        return lambda: admin_client.post(url("digest", "backfill"), {**self.ASKED, "_apply": button}, follow=True)

    @pytest.mark.parametrize("guarded", [True, False])
    def test_is_queued_without_the_slots_that_have_passed_since(self, queue, remove_guard, guarded):
        self.beat.tick("2026-03-09 08:00")
        if not guarded:
            remove_guard("keeping to a dry run")
        queue()
        slots = sorted(Run.objects.filter(origin="backfill").values_list("slot", flat=True))
        assert (slots == [at("2026-03-01 07:00"), at("2026-03-02 07:00")]) == guarded

    @pytest.mark.parametrize("edit", [{"cron": "0 * * * *"}, {"cron": "0 6 * * *"}, {"args": '["other"]'}])
    def test_is_made_again_if_the_task_has_changed(self, admin_client, queue, edit):
        submit(admin_client, url("digest"), **edit)
        page = queue().text
        assert "nothing was queued" in page
        assert "slots to run" in page
        assert not Run.objects.exists()


@pytest.mark.parametrize("new", [crontab(30, 22), timedelta(hours=23)])
@pytest.mark.parametrize("guarded", [True, False])
def test_a_backfill_leaves_out_the_periods_that_ran_under_another_timing(new, remove_guard, guarded):
    guarded or remove_guard("matching periods")
    beat = pin("2026-03-01 00:00", digest=entry(crontab(0, 3), "every_slot")).tick("2026-03-03 03:00")
    Run.objects.update(outcome="succeeded")
    Run.objects.filter(slot__day=2).update(outcome="failed")
    pin("2026-03-03 04:00", digest=entry(new, "every_slot"))
    found = operations.backfill(beat.row("digest"), at("2026-03-01"), at("2026-03-03"), dry_run=True, who="ada")
    assert ([slot.day for slot in found.slots], found.left_out) == (([2], 1) if guarded else ([1, 2], 0))
    assert "another timing" in found.warning


def test_a_backfill_keeps_to_the_tasks_dates_and_says_what_holds_its_runs():
    beat = pin(digest=entry(start_time=at("2026-03-03 07:00"), expires=at("2026-03-05 07:00")))
    operations.pause(group="default", who="ada")
    found = operations.backfill(beat.row("digest"), at("2026-03-01"), at("2026-03-08"), who="ada")
    assert [slot.day for slot in found.slots] == [3, 4]
    assert "Left out 5 slot(s) before its start time or after its expiry" in found.warning
    assert "wait for a pause to end" in found.warning
    assert "an older slot is listed even if it ran" in found.warning
