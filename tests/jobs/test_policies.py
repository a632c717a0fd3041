"""catch_up, max_late and overlap: each slot that does not run is a recorded skip."""

import random
from datetime import timedelta
from uuid import UUID

import pytest
from celery.schedules import crontab

from teei.jobs import db, job, operations
from teei.jobs.models import Cursor, Run, Skip, Ticket
from teei.jobs.owner import firing, slots
from teei.jobs.owner.rows import periodic_tasks
from teei.jobs.timetable import parse
from tests.club import tasks
from tests.club.models import Note
from tests.support.engine import SimulatedBeat, at, claim, drop_index, entry, ledger, succeed

pytestmark = pytest.mark.django_db

START = at("2026-03-02 10:00")


def minute(n):
    return START + timedelta(minutes=n)


@job(max_late=90)
def perishable(run):
    Note.write("fresh")


@job(overlap=True)
def overlapping(run):
    pass


def test_workers_that_were_down_for_a_hundred_slots_find_one_run_and_one_message(worker, broker):
    SimulatedBeat({"often": entry(crontab(), "note")}).run_through(minute(0), minute(100), after_each=worker.send)
    assert broker.llen("celery") == 1
    worker.drain()
    assert ledger() == [(minute(1), "superseded", 99), (minute(100), "succeeded", 1)]
    assert Note.texts() == [f"tick {minute(100).isoformat()}"]


def test_a_year_of_missed_seconds_is_one_row(django_assert_max_num_queries):
    beat = SimulatedBeat({"often": entry(1, "note")}).tick(at("2025-01-01"))
    with django_assert_max_num_queries(30):
        beat.tick(at("2026-01-01"))
    assert ledger() == [(at("2025-01-01 00:00:01"), "missed", 365 * 86400 - 1), (at("2026-01-01"), None, 1)]


def test_catching_up_on_all_runs_them_in_order_and_a_few_at_a_time(worker, monkeypatch):
    monkeypatch.setattr(firing, "MOST_WAITING", 4)
    beat = SimulatedBeat({"often": entry(crontab())}).tick(minute(0))
    for seconds in (0, 5, 10):
        beat.tick(minute(10) + timedelta(seconds=seconds))
        assert Ticket.objects.count() <= 4
        worker.drain()
    assert Note.texts() == [minute(n).isoformat() for n in range(1, 11)]


def test_a_slot_that_is_already_too_late_never_becomes_a_run():
    SimulatedBeat({"hourly": entry(crontab(0), perishable)}).tick(minute(1)).tick(minute(125))
    assert ledger() == [(minute(60), "late", 2)]


def test_a_run_that_is_not_claimed_in_time_is_skipped(worker):
    beat = SimulatedBeat({"hourly": entry(crontab(0), perishable)}).tick(minute(1)).tick(minute(60))
    assert claim(Run.objects.get().pk, perishable) is None  # By the real clock it is months late.
    assert worker.drain() == []
    beat.tick(minute(62))
    assert (ledger(), Note.texts()) == ([(minute(60), "late", 1)], [])


def test_a_run_claimed_in_time_is_retried_however_late(worker, settings):
    settings.JOBS_TASKS = {tasks.flaky.name: {"max_late": 60, "backoff": 1000}}
    handle = tasks.flaky.enqueue(1)
    worker.drain()
    SimulatedBeat().tick(db.now() + timedelta(seconds=100))
    assert handle.outcome is None


def second_claim_while_the_first_is_under_way(task):
    beat = SimulatedBeat({"slow": entry(5, task)}).tick(START).tick(START + timedelta(seconds=5))
    first = claim(Run.objects.get().pk, task)
    beat.run_through(START + timedelta(seconds=10), START + timedelta(seconds=25), timedelta(seconds=5))
    return first, claim(Ticket.objects.get(claimed_at=None).pk, task)


def test_a_slow_job_never_runs_twice_at_once(worker):
    first, second = second_claim_while_the_first_is_under_way(tasks.note)
    assert (second, worker.send()) == (None, 0)
    succeed(first)
    worker.drain()
    assert [row[1:] for row in ledger()] == [("succeeded", 1), ("overlap", 3), ("succeeded", 1)]


def test_without_its_index_a_slow_job_runs_twice_at_once():
    drop_index("teei_no_overlap")
    assert all(second_claim_while_the_first_is_under_way(tasks.note))


def test_a_job_may_choose_to_overlap():
    assert all(second_claim_while_the_first_is_under_way(overlapping))


def test_a_run_in_its_backoff_is_still_under_way(worker, settings):
    settings.JOBS_TASKS = {tasks.flaky.name: {"backoff": 1000}}
    beat = SimulatedBeat({"often": entry(crontab(), "flaky", args=[1])}).tick(minute(0)).tick(minute(1))
    assert worker.drain() == ["FAILURE"]
    beat.tick(minute(2))
    assert worker.drain() == []
    operations.cancel(Run.objects.get(slot=minute(1)).pk, who="test")
    assert worker.drain() == ["FAILURE"]


def test_an_edit_of_the_arguments_is_not_lost_on_a_waiting_run(worker):
    beat = SimulatedBeat({"often": entry(crontab(), "note", args=["old"])}).tick(minute(0)).tick(minute(1))
    worker.send()
    periodic_tasks().update(args='["new"]')
    beat.tick(minute(2))
    worker.drain()
    assert Note.texts() == [f"new {minute(2).isoformat()}"]
    assert ledger() == [(minute(1), "superseded", 1), (minute(2), "succeeded", 1)]


def test_an_idle_pass_does_not_touch_the_tasks_that_are_not_due(django_assert_num_queries):
    beat = SimulatedBeat({f"task {n}": entry(crontab(0, 14)) for n in range(50)}).tick(minute(0))
    assert Cursor.objects.count() == 50
    beat.lease.renew()
    with django_assert_num_queries(1):
        beat.owner.make_pass(minute(0) + timedelta(seconds=1), START)


@pytest.mark.parametrize("seed", range(20))
def test_every_slot_is_a_run_or_in_exactly_one_gap(seed):
    dice = random.Random(seed)
    table = parse({"kind": "cron", "line": dice.choice(["* * * * *", "*/7 * * * *", "5,6 * * * *"]), "zone": "UTC"})
    times = lambda: sorted(minute(dice.uniform(-10, 310)) for _ in range(2))  # noqa: E731
    windows = [slots.Window(Skip.PAUSED, until, since) for since, until in (times() for _ in range(dice.randrange(4)))]
    room = dice.choice([None, 0, 3, 1000])
    decision = slots.decide(table, minute(0), minute(300), windows, room)

    skipped = [slot for span, _ in decision.gaps for slot in table.between(span.first - slots.INSTANT, span.last)]
    assert sorted(decision.runs + skipped) == list(table.between(minute(0), decision.position))
    assert sum(span.count for span, _ in decision.gaps) == len(skipped)
    assert not any(w.since < slot <= w.until for slot in decision.runs for w in windows)
    assert len(decision.runs) <= (1 if room is None else room)


def test_the_owner_has_old_history_pruned(worker, monkeypatch):
    old = db.now() - timedelta(days=31)
    ancient = UUID(int=int(old.timestamp() * 1000) << 80)
    Run.objects.create(
        id=ancient, job="gone", origin="enqueue", slot=old, created_at=old, ended_at=old, outcome="succeeded"
    )
    beat = SimulatedBeat()
    monkeypatch.setattr(beat.owner, "_prune_at", 0)
    beat.tick()
    worker.drain()
    assert list(Run.objects.values_list("job", "outcome")) == [("jobs.retention.prune", "succeeded")]
