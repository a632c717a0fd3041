"""Which rows a sweep visits. These run inside the test's transaction, as a user's TestCase would."""

import pytest
from django.db.models import Count, F, Value

from teei.jobs.models import Run
from teei.jobs.models.sweeps import Step
from teei.jobs.sweeps import routes
from tests.club.models import Latch, Member, Note
from tests.jobs.sweeps.helpers import by_pk, call, counts, each_once, greet, greet_all, greeted, members

pytestmark = pytest.mark.django_db

SHAPES = [{}, {"key": by_pk}, {"batch": 4}, {"batch": 4, "key": by_pk}, {"concurrency": 3}, {"limit": 50}]


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(routes, "PAGE", 4)


def sweep(queryset, fn=None, **options):
    return call(lambda run: run.sweep(queryset, fn or (greet_all if "batch" in options else greet), **options))


@pytest.mark.parametrize("shape", SHAPES)
def test_each_row_is_visited_once_and_the_counts_are_the_result(shape):
    members(10)
    assert sweep(Member.objects.all(), **shape) == {"done": 10, "already_done": 0, "failed": 0, "left_over": 0}
    assert greeted() == list(range(1, 11))
    assert Run.objects.get().result["done"] == 10
    assert (counts(), Step.objects.count()) == ((10, 0, 0, 0), 0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("nothing", [Member.objects.none(), Member.objects.filter(name="nobody")], ids=["none", "no"])
def test_an_empty_queryset_is_a_finished_sweep(shape, nothing):
    members(1)
    sweep(nothing, **shape)
    assert (greeted(), counts()) == ([], (0, 0, 0, 0))


@pytest.mark.parametrize("shape", [{}, {"batch": 4}])
def test_a_key_holds_across_runs_and_without_one_each_run_does_all(shape):
    members(6)
    sweep(Member.objects.filter(name__in="24"), key=by_pk, **shape)
    sweep(Member.objects, key=by_pk, **shape)
    assert each_once(6)
    assert counts() == (4, 2, 0, 0)
    sweep(Member.objects, **shape)
    assert len(greeted()) == 12


@pytest.mark.parametrize("shape", [{}, {"batch": 10}])
def test_of_rows_that_share_a_key_the_first_has_the_effect(shape):
    members(6)
    sweep(Member.objects.all(), key=lambda member: int(member.name) % 2, **shape)
    assert (greeted(), counts()) == ([1, 2], (2, 4, 0, 0))


def test_an_unnamed_sweep_shares_its_keys_with_once_and_a_named_one_has_its_own():
    first, _ = members(2)

    def body(run):
        run.once(first.pk, greet, first)
        run.sweep(Member.objects.all(), greet, key=by_pk)
        run.sweep(Member.objects.all(), greet, key=by_pk, name="again")

    call(body)
    assert (greeted(), counts(), counts("again")) == ([1, 2, 1, 2], (1, 1, 0, 0), (2, 0, 0, 0))


@pytest.mark.parametrize("leave", [lambda m: Member.objects.filter(pk=m.pk).update(visits=1), lambda m: m.delete()])
def test_rows_may_leave_the_queryset_as_they_are_done(leave):
    members(10)
    sweep(Member.objects.filter(visits=0), lambda member: (greet(member), leave(member)))
    assert each_once(10)


@pytest.mark.parametrize("shape", [{}, {"key": by_pk}, {"limit": 50}])
def test_a_row_that_left_after_it_was_read_is_passed_over_and_keeps_its_key(shape):
    members(4)

    def greet_and_excuse_the_next(member):
        greet(member)
        Member.objects.filter(pk=member.pk + 1).update(visits=1)

    sweep(Member.objects.filter(visits=0).exclude(name__contains="100%"), greet_and_excuse_the_next, **shape)
    assert (greeted(), counts()) == ([1, 3], (2, 0, 0, 0))
    sweep(Member.objects.filter(visits=1), **shape)
    assert each_once(4)


def test_rows_added_meanwhile_wait_for_the_next_run():
    members(5)
    sweep(Member.objects.all(), lambda member: Member.objects.create())
    assert Member.objects.count() == 10


@pytest.mark.parametrize(("fresh_for", "seen"), [(-1, [0, 1, 2]), (60, [0, 0, 0])])
def test_rows_read_too_long_ago_are_read_again(monkeypatch, fresh_for, seen):
    monkeypatch.setattr(routes, "_fresh_until", lambda began: began + fresh_for)
    members(3)
    sweep(Member.objects.all(), lambda m: (Note.write(m.visits), Member.objects.update(visits=F("visits") + 1)))
    assert greeted() == seen


@pytest.mark.parametrize(
    "queryset",
    [
        Member.objects.order_by("-name"),
        Member.objects.order_by("?"),
        Member.objects.order_by("pk").reverse(),
        Member.objects.only("name").distinct(),
        Member.objects.annotate(n=Count("pk"), text=Value("%s")).filter(n=1),
        Member.objects.select_for_update(),
    ],
    ids=["ordered", "shuffled", "reversed", "distinct", "grouped", "locking"],
)
def test_any_ordinary_queryset_is_walked_by_key_and_can_be_limited(queryset):
    members(10)
    sweep(queryset)
    assert greeted() == list(range(1, 11))
    sweep(queryset, limit=3)
    assert (len(greeted()), counts()) == (13, (3, 0, 0, 7))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_join_that_repeats_a_row_does_not_repeat_its_effect(shape):
    members(3)
    Latch.objects.bulk_create(Latch(name=name) for name in "abc")
    thrice = Member.objects.extra(tables=["club_latch"])
    assert thrice.count() == 9
    sweep(thrice, **shape)
    assert (greeted(), counts()) == ([1, 2, 3], (3, 0, 0, 0))
