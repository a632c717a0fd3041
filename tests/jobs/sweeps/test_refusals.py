import re

import pytest
from django.db import transaction
from django.db.models import Window
from django.db.models.functions import RowNumber
from django.db.transaction import TransactionManagementError

from tests.club.models import Member
from tests.jobs.sweeps.helpers import call, each_once, greet, greeted, members

pytestmark = pytest.mark.django_db

everyone = Member.objects.all()
ranked = everyone.annotate(rank=Window(RowNumber(), order_by="name"))


async def greet_later(member):
    greet(member)


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"queryset": everyone[:5]}, "Drop the slice; to a sweep or a claim, pass limit="),
        ({"queryset": everyone.using("archive")}, "written to the database 'archive'"),
        ({"queryset": everyone.values("name")}, "Use .only() instead"),
        ({"queryset": everyone.values_list("pk", flat=True)}, "Use .only() instead"),
        ({"queryset": everyone.union(everyone)}, "Write Member.objects.filter(pk__in="),
        ({"queryset": everyone.distinct("name")}, "Write Member.objects.filter(pk__in="),
        ({"queryset": ranked}, "a window function"),
        ({"queryset": everyone.select_for_update(skip_locked=True)}, "Drop skip_locked"),
        ({"queryset": [1, 2]}, "takes a queryset"),
        ({"fn": None}, "an ordinary function"),
        ({"fn": greet_later}, "an ordinary function"),
        ({"key": "pk"}, "such as key=lambda row: row.pk"),
        ({"name": "a\0"}, "one line of text"),
        ({"limit": -1}, "limit=-1 must be a whole number"),
        ({"batch": True}, "batch=True must be a whole number"),
        ({"concurrency": 1000}, "from 1 to 64"),
        ({"on_error": "skip"}, 'must be "stop" or "continue"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_swept_is_refused_with_what_to_write(given, advice):
    members(1)
    with pytest.raises((TypeError, ValueError), match=re.escape(advice)):
        call(lambda run: run.sweep(**{"queryset": everyone, "fn": greet, **given}))
    assert greeted() == []


@pytest.mark.parametrize(
    "refused", [everyone.union(everyone), everyone.distinct("name"), ranked.filter(rank__lte=2)], ids=list("udw")
)
def test_the_advice_to_wrap_a_queryset_works(refused):
    members(2)
    call(lambda run: run.sweep(Member.objects.filter(pk__in=refused.values("pk")), greet))
    assert each_once(2)


class Router:
    def __init__(self, **aliases):
        self.aliases = aliases

    def db_for_read(self, model, **hints):
        return self.aliases.get("read") if model is Member else None

    def db_for_write(self, model, **hints):
        return self.aliases.get("write") if model is Member else None


def test_a_router_that_writes_elsewhere_is_refused_and_one_that_only_reads_elsewhere_is_passed_by(settings):
    members(2)
    settings.DATABASE_ROUTERS = [Router(write="archive")]
    with pytest.raises(ValueError, match="written to the database 'archive'"):
        call(lambda run: run.sweep(everyone, greet))
    settings.DATABASE_ROUTERS = [Router(read="replica")]
    with pytest.raises(ValueError, match="may lag behind"):
        call(lambda run: run.sweep(everyone.using("replica"), greet))
    call(lambda run: run.sweep(everyone, greet))
    assert each_once(2)


def test_a_second_sweep_needs_a_name():
    with pytest.raises(ValueError, match="a name= of its own"):
        call(lambda run: [run.sweep(everyone, greet), run.sweep(everyone, greet)])


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    "body",
    [
        lambda run: run.once("key", run.sweep, everyone, greet),
        lambda run: transaction.atomic(run.sweep)(everyone, greet),
        lambda run: run.sweep(everyone, lambda _: run.sweep(everyone, greet, name="inner")),
    ],
)
def test_a_sweep_inside_a_transaction_is_refused(body):
    members(1)
    with pytest.raises(TransactionManagementError, match="it commits as it goes"):
        call(body)
