"""catch_up, max_late and overlap: each slot that does not run is a recorded skip."""

from datetime import timedelta
from uuid import UUID

import pytest
from celery.schedules import crontab

from teei.jobs import job, operations
from teei.jobs.models import Cursor, Run, Ticket
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import START, minute
from tests.support import driver
from tests.support.engine import SimulatedBeat, at, entry, ledger, periodic_tasks

pytestmark = pytest.mark.django_db


@job(max_late=90)
def perishable(run):
    Note.write("fresh")


@job(overlap=True)
def overlapping(run):
    pass


def test_a_year_of_missed_seconds_is_one_row(django_assert_max_num_queries):
    beat = SimulatedBeat({"often": entry(1, "note")}).tick(at("2025-01-01"))
    with django_assert_max_num_queries(30):
        beat.tick(at("2026-01-01"))
    assert ledger() == [(at("2025-01-01 00:00:01"), "missed", 365 * 86400 - 1), (at("2026-01-01"), None, 1)]


def test_catching_up_on_all_runs_them_in_order_and_a_few_at_a_time(worker, tune):
    tune("most slots waiting", 4)
    beat = SimulatedBeat({"often": entry(crontab())}).tick(minute(0))
    for seconds in (0, 5, 10):
        beat.tick(minute(10) + timedelta(seconds=seconds))
        assert Ticket.objects.count() <= 4
        worker.run_due()
    assert Note.texts() == [minute(n).isoformat() for n in range(1, 11)]


def test_a_slot_that_is_already_too_late_never_becomes_a_run():
    SimulatedBeat({"hourly": entry(crontab(0), perishable)}).tick(minute(1)).tick(minute(125))
    assert ledger() == [(minute(60), "late", 2)]


def test_a_run_that_is_not_claimed_in_time_is_skipped(worker):
    beat = SimulatedBeat({"hourly": entry(crontab(0), perishable)}).tick(minute(1)).tick(minute(60))
    assert driver.start(Run.objects.get().pk, perishable) is None  # By the real clock it is months late.
    assert worker.run_due() == []
    beat.tick(minute(62))
    assert (ledger(), Note.texts()) == ([(minute(60), "late", 1)], [])


def test_a_run_claimed_in_time_is_retried_however_late(worker, settings):
    settings.JOBS_TASKS = {tasks.flaky.name: {"max_late": 60, "backoff": 1000}}
    handle = tasks.flaky.enqueue(1)
    worker.run_due()
    SimulatedBeat().tick(driver.now() + timedelta(seconds=100))
    assert handle.outcome is None


def second_claim_while_the_first_is_under_way(task, *, already_sent=False):
    beat = SimulatedBeat({"slow": entry(5, task)}).tick(START).tick(START + timedelta(seconds=5))
    first = driver.start(Run.objects.get().pk, task)
    beat.run_through(START + timedelta(seconds=10), START + timedelta(seconds=25), timedelta(seconds=5))
    if already_sent:  # As by a sender that looked just before the first claim committed.
        Ticket.objects.filter(claimed_at=None).update(sent_at=driver.now())
    return first, driver.start(Ticket.objects.get(claimed_at=None).pk, task)


@pytest.mark.parametrize("already_sent", [False, True])
def test_a_slow_job_never_runs_twice_at_once(worker, already_sent):
    first, second = second_claim_while_the_first_is_under_way(tasks.note, already_sent=already_sent)
    assert (second, worker.send()) == (None, 0)
    assert first.succeed()
    worker.run_due()
    assert [row[1:] for row in ledger()] == [("succeeded", 1), ("overlap", 3), ("succeeded", 1)]


def test_without_its_index_a_slow_job_runs_twice_at_once(remove_guard):
    remove_guard("no overlap")
    assert all(second_claim_while_the_first_is_under_way(tasks.note, already_sent=True))


def test_a_job_may_choose_to_overlap():
    assert all(second_claim_while_the_first_is_under_way(overlapping))


def test_a_run_in_its_backoff_is_still_under_way(worker, settings):
    settings.JOBS_TASKS = {tasks.flaky.name: {"backoff": 1000}}
    beat = SimulatedBeat({"often": entry(crontab(), "flaky", args=[1])}).tick(minute(0)).tick(minute(1))
    assert worker.run_due() == ["failed"]
    beat.tick(minute(2))
    assert worker.run_due() == []
    operations.cancel(Run.objects.get(slot=minute(1)).pk, who="test")
    assert worker.run_due() == ["failed"]


def test_an_edit_of_the_arguments_is_not_lost_on_a_waiting_run(worker):
    beat = SimulatedBeat({"often": entry(crontab(), "note", args=["old"])}).tick(minute(0)).tick(minute(1))
    worker.send()
    periodic_tasks().update(args='["new"]')
    beat.tick(minute(2))
    worker.run_due()
    assert Note.texts() == [f"new {minute(2).isoformat()}"]
    assert ledger() == [(minute(1), "superseded", 1), (minute(2), "succeeded", 1)]


def test_an_idle_pass_does_not_touch_the_tasks_that_are_not_due(django_assert_num_queries):
    beat = SimulatedBeat({f"task {n}": entry(crontab(0, 14)) for n in range(50)}).tick(minute(0))
    assert Cursor.objects.count() == 50
    beat.lease.renew()
    with django_assert_num_queries(2):  # Whether a row was edited, and when the earliest is due.
        beat.pass_once(minute(0) + timedelta(seconds=1))


def test_the_owner_has_old_history_pruned(worker):
    old = driver.now() - timedelta(days=31)
    ancient = UUID(int=int(old.timestamp() * 1000) << 80)
    Run.objects.create(
        id=ancient, job="gone", origin="enqueue", slot=old, created_at=old, ended_at=old, outcome="succeeded"
    )
    beat = SimulatedBeat()
    beat.make_pruning_due()
    beat.tick()
    worker.run_due()
    assert list(Run.objects.values_list("job", "outcome")) == [("jobs.retention.prune", "succeeded")]
