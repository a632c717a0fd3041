"""Speed is measured by the benchmarks. These hold the counts that it rests on."""

import weakref

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from teei.jobs.sweeps import progress, routes
from tests.club import tasks
from tests.club.models import Member
from tests.jobs.sweeps.helpers import by_pk, call, members

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    monkeypatch.setattr(progress, "STORE_EVERY", 600)
    monkeypatch.setattr(routes, "FRESH_FOR", 600)


def round_trips(rows, fn=lambda rows: None, **shape):
    """BEGIN and COMMIT count too."""
    Member.objects.all().delete()
    members(rows)

    def body(run):
        with CaptureQueriesContext(connection) as queries:
            run.sweep(Member.objects.all(), fn, **shape)
        return len(queries)

    return call(body)


@pytest.mark.parametrize("key", [None, by_pk])
def test_a_row_costs_one_statement_between_its_begin_and_its_commit(key):
    assert round_trips(15, key=key) - round_trips(5, key=key) == 10 * 3


@pytest.mark.parametrize("key", [None, by_pk])
def test_a_batch_costs_the_same_and_its_read(key):
    assert round_trips(150, batch=10, key=key) - round_trips(50, batch=10, key=key) == 10 * 4


def test_rows_that_are_done_cost_no_transaction():
    round_trips(1, key=lambda row: "one")
    assert round_trips(200, key=lambda row: "one") == round_trips(1, key=lambda row: "one")


def test_an_enqueue_in_a_sweep_is_one_more_statement(settings):
    settings.JOBS_ARMED = []  # So that nothing rings.
    assert round_trips(5, lambda row: tasks.note.using(key=row.pk).enqueue()) - round_trips(5) == 5


def test_an_empty_sweep_costs_three_statements():
    assert round_trips(0) == 3


@pytest.mark.parametrize("shape", [{}, {"key": by_pk, "batch": 10}, {"limit": 200}])
def test_rows_are_let_go_as_the_sweep_moves_on(monkeypatch, shape):
    monkeypatch.setattr(routes, "PAGE", 10)
    alive, most = weakref.WeakSet(), []

    def watch(rows):
        alive.update(rows if "batch" in shape else [rows])
        most.append(len(alive))

    round_trips(200, watch, **shape)
    assert max(most) <= 20
