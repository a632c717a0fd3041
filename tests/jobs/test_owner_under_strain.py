"""The owner keeps its transactions small, tries again what failed, and gives way if it cannot go on."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import pytest
from celery.schedules import crontab
from django.core.management import call_command
from django.db.models import Min
from django_celery_beat.models import ClockedSchedule

from teei.jobs.models import Cursor, Lease, Pause, Run, Ticket
from tests.club.tasks import every_slot, note
from tests.jobs.examples import minute, outcomes, row
from tests.support import driver
from tests.support.engine import SimulatedBeat, entry, ledger, periodic_tasks
from tests.support.waiting import until

WEEK = 7 * 24 * 60


@contextmanager
def refusing(table, condition):
    """The database rejects any new row of the table that meets the condition."""
    driver.sql(f"ALTER TABLE {table} ADD CONSTRAINT refusal CHECK (NOT ({condition})) NOT VALID")
    try:
        yield
    finally:
        driver.sql(f"ALTER TABLE {table} DROP CONSTRAINT refusal")


@pytest.fixture
def a_week_behind(worker):
    schedule = {f"behind {number}": entry(crontab(), every_slot) for number in range(300)}
    return SimulatedBeat({**schedule, "punctual": entry(crontab(), note)}).tick(minute(0))


def test_three_hundred_tasks_catch_up_on_a_week_in_small_steps_while_another_is_on_time(a_week_behind, worker):
    beat, opened = a_week_behind, []
    for _ in range(3):
        before = Ticket.objects.count()
        beat.pass_once(minute(WEEK))
        opened.append(Ticket.objects.count() - before)
    assert 0 < max(opened) <= 2500
    assert ledger("punctual")[-1] == (minute(WEEK), None, 1)
    behind = Ticket.objects.filter(job=every_slot.name)
    assert set(behind.values("cursor").annotate(first=Min("slot")).values_list("first", flat=True)) == {minute(1)}
    assert behind.values("cursor").distinct().count() == 300

    worker.send()
    assert Counter(worker.run_next()[0] for _ in range(60)) == {"succeeded": 60}
    assert ledger("punctual")[-1] == (minute(WEEK), "succeeded", 1)

    waiting = behind.count()
    beat.tick(minute(WEEK) + timedelta(seconds=3))
    assert waiting < behind.count() <= 300 * 20
    assert not Run.objects.filter(job=every_slot.name).exclude(skip=None).exists()


def test_with_a_wider_bound_one_pass_opens_more(a_week_behind, tune):
    tune("most slots waiting", 1500)
    a_week_behind.pass_once(minute(WEEK))
    assert Ticket.objects.count() > 2500


def test_the_owner_keeps_its_lease_beside_a_standby_while_it_catches_up(worker, settings):
    settings.CELERY_BEAT_SCHEDULE = {f"behind {number}": entry(crontab(), every_slot) for number in range(300)}
    SimulatedBeat(settings.CELERY_BEAT_SCHEDULE).tick(driver.now() - timedelta(weeks=1)).vanish()
    with candidates(2) as (owner, standby):
        owner.tick()
        fence = Lease.objects.get().fence

        def work():
            owner.tick()
            standby.tick()
            for message in filter(None, [worker.fetch() for _ in range(10)]):
                worker.deliver(message)
            return Run.objects.filter(outcome="succeeded").count() >= 20

        until(work)
        assert Lease.objects.get().fence == fence


@contextmanager
def candidates(count):
    with ExitStack() as stack:
        made = [driver.candidate() for _ in range(count)]
        for each in made:
            stack.callback(each.withdraw)
        yield made


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("seam", ["finding edited rows", "choosing runs to send"])
def test_an_owner_that_keeps_failing_lets_another_beat_try(worker, tune, remove_guard, seam, guarded):
    def fail(*_, **__):
        raise RuntimeError("a fault in this beat")

    if not guarded:
        remove_guard("stepping down")
    driver.store(note, 1)
    tune("owner gives up after", 0.2)
    tune(seam, fail)
    with candidates(2) as (owner, standby):
        owner.tick()
        first = Lease.objects.get()

        def was_replaced():
            owner.tick()
            standby.tick()
            return Lease.objects.get().node != first.node

        long_enough = first.acquired_at + timedelta(seconds=1.5)
        until(lambda: was_replaced() or (not guarded and driver.now() > long_enough))
        assert (Lease.objects.get().node != first.node) == guarded


@pytest.mark.parametrize("guarded", [True, False])
def test_a_pin_that_failed_once_is_tried_again(transactional_db, remove_guard, guarded):
    if not guarded:
        remove_guard("trying again")
    beat = SimulatedBeat({"unlucky": entry(crontab()), "other": entry(crontab())})
    with refusing("django_celery_beat_periodictask", "name = 'unlucky'"):
        beat.tick(minute(0))
    assert [row.name for row in periodic_tasks()] == ["other"]
    beat.run_through(minute(1), minute(2))
    assert ledger("unlucky") == ([(minute(2), None, 1)] if guarded else [])


@pytest.mark.parametrize("guarded", [True, False])
def test_a_row_that_failed_to_fire_once_is_tried_again_and_loses_no_slot(worker, remove_guard, guarded):
    if not guarded:
        remove_guard("trying again")
    beat = SimulatedBeat({"unlucky": entry(crontab())}).tick(minute(0))
    with refusing("teei_jobs_run", "origin = 'schedule'"):
        beat.pass_once(minute(0) + timedelta(seconds=59))
        beat.pass_once(minute(1))
    assert "refusal" in Cursor.objects.get().problem
    beat.tick(minute(2))
    worker.drain()
    assert (outcomes(), bool(Cursor.objects.get().problem)) == ((["succeeded"] * 2, False) if guarded else ([], True))


ABSURD = {
    "pause": "UPDATE teei_jobs_pause SET until = %(time)s::timestamptz",
    "clocked": "UPDATE django_celery_beat_clockedschedule SET clocked_time = %(time)s::timestamptz",
    **{
        column: f"UPDATE django_celery_beat_periodictask SET {column} = %(time)s::timestamptz"
        for column in ("expires", "start_time", "last_run_at")
    },
}


@pytest.mark.parametrize("time", ["9999-12-31 23:59:59-05", "0001-01-01 00:00+09"])
@pytest.mark.parametrize("where", ABSURD)
def test_a_time_that_python_cannot_hold_stops_no_other_task_and_no_command(db, capsys, where, time):
    """As the last second of 9999 is, typed for "never" anywhere west of Greenwich."""
    row(
        **{"clocked": ClockedSchedule.objects.create(clocked_time=minute(9)), "one_off": True}
        if where == "clocked"
        else {}
    )
    Pause.objects.create(group="other", since=minute(-1), who="Ada", why="")
    driver.sql(ABSURD[where], time=time)
    SimulatedBeat({"sound": entry(crontab(), note)}).tick(minute(0)).tick(minute(1))
    assert ledger("sound") == [(minute(1), None, 1)]
    for action in ("list", "plan"):
        call_command("jobs", action)
        assert "sound" in capsys.readouterr().out
