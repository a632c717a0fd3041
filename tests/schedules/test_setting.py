from datetime import timedelta
from functools import partial

import pytest
from celery.schedules import crontab, schedule
from django.db import IntegrityError, transaction
from django_celery_beat.clockedschedule import clocked
from django_celery_beat.models import PeriodicTask

from teei.jobs import job, schedules
from teei.jobs.models import Run, Ticket
from tests.club.models import Note
from tests.club.tasks import flaky, note
from tests.jobs.admin.helpers import submit, url
from tests.limits.test_debounce import elsewhere
from tests.limits.test_rates import WAITING_FOR_US
from tests.schedules.helpers import put, slots, today
from tests.support import driver
from tests.support.controls import must_fail
from tests.support.engine import SimulatedBeat, entry
from tests.support.waiting import until

pytestmark = pytest.mark.django_db(transaction=True)


def stored(columns="xmin::text, *"):
    return driver.sql(f"SELECT {columns} FROM django_celery_beat_periodictask")


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("0 9 * * mon-fri Europe/Berlin", " 0 9 * * MON-FRI  europe/berlin\n"),
        ("0 9 * * *", crontab(0, 9)),
        (3600, timedelta(hours=1)),
        (clocked(today("09:00")), clocked(today("10:00+01:00"))),
    ],
)
def test_setting_what_is_stored_writes_and_locks_nothing(first, again):
    assert put("08:00", first, kwargs={"text": {"a": 1, "b": 2}})
    before = stored("xmin::text, xmax::text")
    assert not put("08:01", again, name=" digest ", kwargs={"text": {"b": 2, "a": 1}})
    assert stored("xmin::text, xmax::text") == before


def test_both_calls_commit_with_the_caller_or_not_at_all(worker):
    put("08:00", "0 9 * * *", args=["kept"])
    beat = SimulatedBeat().tick(today("08:00")).tick(today("09:00"))
    with transaction.atomic():
        put("09:01", "5 9 * * *", name="regretted")
        assert schedules.remove("digest")
        transaction.set_rollback(True)
    beat.tick(today("09:10"))
    worker.run_due()
    assert [text.split()[0] for text in Note.texts()] == ["kept"]


def test_two_first_calls_at_once_make_one_row_and_the_second_wins():
    with transaction.atomic():
        schedules.set("digest", note, 60, ["first"])
        second = elsewhere(transaction.atomic(schedules.set), "digest", note, 60, ["second"])
        until(lambda: driver.sql(WAITING_FOR_US))
    assert not isinstance(second.exception(30), IntegrityError)
    assert PeriodicTask.objects.get().args == '["second"]'


def test_without_a_second_try_the_loser_raises(remove_guard, request):
    remove_guard("setting a row again")
    must_fail(test_two_first_calls_at_once_make_one_row_and_the_second_wins, request)


def test_an_open_transaction_holds_up_no_other_name():
    for name in ("one", "two", "three"):
        schedules.set(name, note, 60)
    with transaction.atomic():
        schedules.set("one", note, 120), schedules.remove("three")
        assert elsewhere(schedules.set, "two", note, 60, ["new"]).result(30)
        assert elsewhere(schedules.remove, "two").result(30)


def test_what_an_operator_chose_stays():
    put("08:00", "0 9 * * *")
    PeriodicTask.objects.update(enabled=False, queue="slow")
    assert put("08:01", "0 10 * * *")
    assert PeriodicTask.objects.values_list("enabled", "queue", "crontab__hour").get() == (False, "slow", "10")


def test_remove_cancels_what_waits_and_lets_an_attempt_finish(worker):
    for name in ("retrying", "running", "waiting"):
        put("08:00", "0 9 * * *", name=name, task=flaky, args=[0])
    SimulatedBeat().tick(today("08:00")).tick(today("09:00"))
    runs = dict(Run.objects.values_list("cursor__name", "id"))
    assert driver.start(runs["retrying"], flaky).fail()
    under_way = driver.start(runs["running"], flaky)

    assert [schedules.remove(name) for name in (*runs, "waiting")] == [True, True, True, False]
    assert under_way.succeed()
    assert (worker.run_due(), Ticket.objects.count(), PeriodicTask.objects.count()) == ([], 0, 0)
    assert dict(Run.objects.values_list("cursor__name", "outcome")) == {
        "retrying": "cancelled",
        "running": "succeeded",
        "waiting": "cancelled",
    }


def test_without_that_they_run_until_an_owner_notices(remove_guard, request):
    remove_guard("cancelling what waits")
    must_fail(test_remove_cancels_what_waits_and_lets_an_attempt_finish, request)


def test_a_slot_that_is_fired_while_remove_is_uncommitted_is_cancelled_too(worker):
    put("08:00", "0 9 * * *")
    beat = SimulatedBeat().tick(today("08:00"))
    with transaction.atomic():
        schedules.remove("digest")
        firing = elsewhere(beat.pass_once, today("09:00"))
        until(lambda: firing.done() or driver.sql(WAITING_FOR_US))
    firing.exception(30)
    beat.tick(today("09:01"))
    assert (worker.run_due(), Note.texts()) == ([], [])


@pytest.mark.parametrize("known_to", ["this process", "beat"])
def test_neither_call_touches_a_pinned_entry(scene, known_to):
    scene.start(digest=entry(crontab(0, 7), note))
    if known_to == "beat":
        scene.pin()
    before, refusals = stored(), []
    for call in (partial(schedules.set, "digest", note, 60), partial(schedules.remove, "digest")):
        try:
            call()
        except ValueError as error:
            refusals.append("is pinned by CELERY_BEAT_SCHEDULE" in str(error))
    assert (refusals, stored()) == ([True, True], before)


def test_without_that_code_overrides_a_pin(remove_guard, request):
    remove_guard("refusing a pinned name")
    must_fail(partial(test_neither_call_touches_a_pinned_entry, known_to="beat"), request)


def test_an_entry_that_has_left_the_code_is_taken_over_with_its_history(scene):
    scene.start("06:00", digest=entry(crontab(0, 7), note), other=entry(crontab(0, 23), note)).run("07:00")
    scene.stop_beat()
    scene.start("08:00", other=entry(crontab(0, 23), note))
    assert put("08:30", "0 9 * * *")
    scene.run("08:31", "09:00")
    assert slots() == ["07:00", "09:00"]


@pytest.mark.parametrize("line", ["0 25 * * *", "0 9 * * * Europe/Berln", "0 0 30 2 *", "0 9 * * * UTC+2", "@every 5m"])
def test_a_bad_line_raises_in_the_admins_words(admin_client, line):
    schedules.set("digest", note, "0 9 * * *")
    (said,) = submit(admin_client, url("digest"), cron=line).context["adminform"].form.errors["cron"]
    before = stored()
    with pytest.raises(ValueError) as refused:
        schedules.set("digest", note, line)
    assert (str(refused.value), stored()) == (said, before)


class Whimsical(schedule):
    def is_due(self, last_run_at):
        raise AssertionError


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"name": 7}, TypeError, "name is text"),
        ({"name": " "}, ValueError, "cannot name"),
        ({"name": "a\x00"}, ValueError, "cannot name"),
        ({"name": "x" * 201}, ValueError, "200 characters"),
        ({"a_job": note.name}, TypeError, "not its name"),
        ({"schedule": None}, TypeError, "not a schedule"),
        ({"schedule": today("09:00")}, TypeError, "clocked"),
        ({"schedule": 0}, ValueError, "interval"),
        ({"schedule": float("nan")}, ValueError, "interval"),
        ({"schedule": Whimsical(60)}, ValueError, "its own is_due"),
        ({"schedule": schedule(60, relative=True)}, ValueError, "relative"),
        ({"args": "text"}, TypeError, "list or a tuple"),
        ({"args": [1, 2]}, TypeError, "do not fit"),
        ({"args": [object()]}, TypeError, "JSON"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(given, error, words):
    with pytest.raises(error, match=words):
        schedules.set(**{"name": "digest", "a_job": note, "schedule": 60, **given})
    assert not stored()


@job
def overtaken(run):
    driver.lose(run.id)
    schedules.set("late", note, 60)


def test_an_attempt_that_has_lost_its_run_sets_nothing(worker):
    overtaken.enqueue()
    assert (worker.run_next(), stored()) == (["lost"], [])


@job
def drip(run):
    schedules.remove("drip")
    run.sleep("a day", 86_400)


def test_a_flow_whose_task_is_removed_during_a_turn_does_not_wake_again(worker):
    put("08:00", "0 9 * * *", "drip", drip)
    beat = SimulatedBeat().tick(today("08:00")).tick(today("09:00"))
    assert worker.run_due() == ["waiting"]
    beat.tick(today("09:01"))
    assert Run.objects.get().outcome == "cancelled"
