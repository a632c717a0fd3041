"""A sweep goes on from where it stopped: after its budget, after an error, and when it has a limit."""

import pytest
from celery.schedules import crontab
from django.db.models import F

from teei.jobs import operations
from teei.jobs.errors import AttemptLost
from teei.jobs.models import Run
from teei.jobs.models.sweeps import Sweep
from teei.jobs.sweeps import routes
from teei.jobs.worker import process
from teei.jobs.worker.execution import Execution
from tests.club import tasks
from tests.club.models import Member, Note
from tests.jobs.sweeps.helpers import (
    bodies,
    by_pk,
    call,
    counts,
    each_once,
    endings,
    greet,
    greet_all,
    greeted,
    lose,
    members,
    scripted,
    work,
)
from tests.support.engine import SimulatedBeat, at, ledger
from tests.support.waiting import until

SHAPES = [{}, {"key": by_pk}, {"batch": 2}, {"concurrency": 2}, {"limit": 50}, {"limit": 50, "batch": 2, "key": by_pk}]


@pytest.fixture
def no_budget(monkeypatch):
    monkeypatch.setattr(Execution, "remaining", 0)


def effect_for(shape):
    return greet_all if "batch" in shape else greet


@pytest.mark.parametrize("shape", SHAPES)
def test_with_no_budget_at_all_each_turn_still_moves_and_spends_no_attempt(worker, no_budget, shape):
    members(6)
    run = work(worker, lambda run: run.sweep(Member.objects.all(), effect_for(shape), **shape))
    assert each_once(6)
    assert (run.outcome, run.result["done"], counts()) == ("succeeded", 6, (6, 0, 0, 0))
    assert set(endings()[:-1]) == {(1, "continued")}


def test_the_budget_is_real_time(worker, options):
    options(budget=0.05)
    members(2)

    def body(run):
        run.sweep(Member.objects.all(), lambda member: (greet(member), until(lambda: not run.remaining)))

    work(worker, body)
    assert (greeted(), endings()) == ([1, 2], [(1, "continued"), (1, "succeeded")])


def test_other_runs_have_a_turn_and_the_backlog_shows_meanwhile(worker, no_budget):
    members(3)
    bodies[:] = [lambda run: run.sweep(Member.objects.all(), greet)]
    scripted.enqueue()
    tasks.keyed.enqueue("0")
    worker.deliver(worker.fetch())
    assert (counts(), Sweep.objects.get().finished) == ((1, 0, 0, 2), False)
    worker.drain()
    assert greeted() == [1, 0, 2, 3]


def test_a_worker_that_is_asked_to_stop_hands_its_sweep_on(worker, monkeypatch):
    members(3)
    monkeypatch.setattr(process, "is_stopping", lambda: greeted() == [1, 2])
    work(worker, lambda run: run.sweep(Member.objects.all(), greet))
    assert (greeted(), endings()) == ([1, 2, 3], [(1, "continued"), (1, "succeeded")])


def test_a_finished_sweep_is_not_redone_when_the_job_starts_again_from_its_top(worker, no_budget):
    members(2)

    def body(run):
        first = run.sweep(Member.objects.all(), greet)
        Member.objects.get_or_create(name="3")
        return first["done"], run.sweep(Member.objects.all(), greet, name="second")["done"]

    assert work(worker, body).result == [2, 3]
    assert greeted() == [1, 2, 1, 2, 3]


def test_a_run_that_stopped_at_its_budget_finishes_before_the_next_slot_starts(worker, no_budget):
    members(3)
    bodies[:] = [lambda run: run.sweep(Member.objects.all(), lambda member: Note.write(f"{run.slot:%H}{member.name}"))]
    beat = SimulatedBeat({"hourly": {"task": scripted.name, "schedule": crontab(minute=0)}})
    beat.tick("2020-01-01 00:30").tick("2020-01-01 01:00")
    worker.send()
    worker.deliver(worker.fetch())
    beat.tick("2020-01-01 02:00")
    worker.drain()
    assert greeted() == [11, 12, 13, 21, 22, 23]
    assert ledger() == [(at("2020-01-01 01:00"), "succeeded", 1), (at("2020-01-01 02:00"), "succeeded", 1)]


@pytest.mark.parametrize("shape", SHAPES)
def test_attempts_that_get_further_each_time_are_never_used_up(worker, shape):
    members(12)

    def body(run):
        def until_tired(rows):
            effect_for(shape)(rows)
            if max(int(row.name) for row in (rows if "batch" in shape else [rows])) > 2 * run.attempt:
                raise RuntimeError("tired")

        run.sweep(Member.objects.all(), until_tired, **shape)

    assert work(worker, body).outcome == "succeeded"
    assert each_once(12)
    assert (counts(), endings()[-1]) == ((12, 0, 0, 0), (6, "succeeded"))


@pytest.mark.parametrize("shape", SHAPES)
def test_an_attempt_that_has_lost_its_run_commits_no_further_row(transactional_db, monkeypatch, shape):
    members(6)
    read = routes.portions

    def body(run):
        def lost_after_reading(*args):
            for portion in read(*args):
                lose(run)
                yield portion

        monkeypatch.setattr(routes, "portions", lost_after_reading)
        run.sweep(Member.objects.all(), effect_for(shape), **{**shape, "concurrency": 1})

    with pytest.raises(AttemptLost):
        call(body)
    assert greeted() == []


def test_a_limit_takes_the_first_rows_in_the_querysets_order_and_leaves_the_rest_as_normal(worker):
    members(7)
    run = work(worker, lambda run: run.sweep(Member.objects.order_by("-name"), greet, limit=3))
    assert (greeted(), run.outcome, counts()) == ([7, 6, 5], "succeeded", (3, 0, 0, 4))
    assert Sweep.objects.values_list("finished", "limit", "route").get() == (True, 3, None)


def test_a_limit_holds_across_turns_and_attempts_though_the_order_changes(worker, no_budget):
    members(7)

    def body(run):
        def greet_and_send_to_the_back(member):
            assert (member.name, run.attempt) != ("6", 1)
            greet(member)
            Member.objects.filter(pk=member.pk).update(visits=F("visits") + 1)

        run.sweep(Member.objects.order_by("visits", "-name"), greet_and_send_to_the_back, limit=3)

    assert work(worker, body).last_attempt == 2
    assert (greeted(), counts()) == ([7, 6, 5], (3, 0, 0, 4))


@pytest.mark.parametrize("page", [2, 250])
def test_rows_that_are_done_do_not_use_a_limit_up(db, monkeypatch, page):
    monkeypatch.setattr(routes, "PAGE", page)
    monkeypatch.setattr(routes, "LOOK_PAST_LIMIT", page)
    members(8)
    stored = []
    for _ in range(4):
        call(lambda run: run.sweep(Member.objects.order_by("-name"), greet, key=by_pk, limit=3))
        stored.append(counts())
    assert greeted() == [8, 7, 6, 5, 4, 3, 2, 1]
    assert stored == [(3, 0, 0, 5), (3, 3, 0, 2), (2, 6, 0, 0), (0, 8, 0, 0)]


def test_done_rows_beyond_a_limit_are_no_backlog_and_a_limit_of_zero_only_counts(db):
    members(5)
    call(lambda run: run.sweep(Member.objects.order_by("-name"), greet, key=by_pk, limit=2))
    call(lambda run: run.sweep(Member.objects.all(), greet, key=by_pk, limit=0))
    assert (greeted(), counts()) == ([5, 4], (0, 0, 0, 3))


def test_a_cancelled_run_that_is_retried_does_only_what_is_left(worker, no_budget):
    members(3)
    bodies[:] = [lambda run: run.sweep(Member.objects.all(), greet)]
    handle = scripted.enqueue()
    worker.deliver(worker.fetch())
    operations.cancel(handle.id, who="test")
    worker.drain()
    assert greeted() == [1]
    operations.retry(handle.id, who="test")
    worker.drain()
    assert (greeted(), Run.objects.get().outcome) == ([1, 2, 3], "succeeded")
