"""A sweep stores its place, its steps and its bad rows by primary key, of whatever type."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from django.apps.registry import Apps
from django.db import connection, models

from teei.jobs import operations
from teei.jobs.testing import run_job
from teei.jobs.worker import inline
from teei.jobs.worker.execution import Execution
from tests.jobs.sweeps.helpers import bodies, call, counts, each_once, greet, greeted, scripted

pytestmark = pytest.mark.django_db


def table(title, base=models.Model, apps=None, meta=(), **fields):
    options = type("Meta", (), {"apps": apps or Apps(), "app_label": "keys", **dict(meta)})
    named = {} if base is not models.Model else {"name": models.TextField()}
    model = type(title, (base,), {"__module__": __name__, "Meta": options, **named, **fields})
    with connection.schema_editor() as editor:
        editor.create_model(model)
    return model


def simple(field, values):
    def build():
        model = table("Row", id=field)
        model.objects.bulk_create(model(id=value, name=number) for number, value in enumerate(values, 1))
        return model

    return build


def composite():
    apps = Apps()
    owner = table("Owner", apps=apps, meta={"ordering": ["-id"]})
    key = models.CompositePrimaryKey("owner", "day", "code")
    fields = {"owner": models.ForeignKey(owner, models.CASCADE), "day": models.DateField(), "code": models.TextField()}
    model = table("Row", apps=apps, pk=key, **fields)
    first, second = owner.objects.create(), owner.objects.create()
    keys = [(first, 2, "z"), (second, 1, '",'), (second, 1, "b"), (second, 2, "a")]
    for number, (who, day, code) in enumerate(keys, 1):
        model.objects.create(owner=who, day=date(2030, 1, day), code=code, name=number)
    return model


def inherited():
    parent = table("Parent", apps=(apps := Apps()), meta={"ordering": ["-name"]})
    model = table("Row", parent, apps)
    for number in range(1, 5):
        model.objects.create(name=number)
    return model


KINDS = {
    "text": simple(models.TextField(primary_key=True), ["", "100%s", "a'b\"c\\", "雪"]),
    "uuid": simple(models.UUIDField(primary_key=True), [UUID(int=n << 120) for n in (0, 9, 99, 255)]),
    "signed": simple(models.BigIntegerField(primary_key=True), [-10, 0, 9, 2**62 + 1]),
    "decimal": simple(
        models.DecimalField(primary_key=True, max_digits=30, decimal_places=20),
        [Decimal(f"1.{n:020}") for n in range(4)],
    ),
    "time": simple(
        models.DateTimeField(primary_key=True), [datetime(2030, 1, 1, microsecond=n, tzinfo=UTC) for n in range(4)]
    ),
    "bytes": simple(models.BinaryField(primary_key=True), [b"\0", b"\0\xff", b"a", b"\xff"]),
    "composite": composite,
    "inherited": inherited,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [{}, {"limit": 9, "batch": 2}], ids=["by key", "chosen"])
def test_it_resumes_after_every_row_and_finds_a_bad_row_again(monkeypatch, kind, shape):
    monkeypatch.setattr(Execution, "should_yield", True)
    model = KINDS[kind]()

    def body(run):
        def greet_but_one(rows):
            for row in rows if shape else [rows]:
                assert (row.name, run.attempt) != ("2", 1)
                greet(row)

        run.sweep(model.objects.all(), greet_but_one, on_error="continue", **shape)

    bodies[:] = [body]
    run = run_job(scripted)
    assert (sorted(greeted()), counts()) == ([1, 3, 4], (3, 0, 1, 0))
    operations.retry(run.id, who="test")
    inline.run(scripted, run.id)
    assert (each_once(4), counts()) == (True, (4, 0, 0, 0))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_can_be_claimed(kind):
    rows = KINDS[kind]().objects.order_by("name")

    def names(run):
        return [row.name for row in run.claim(rows, limit=3)]

    assert call(lambda run: (names(run), call(names))) == (["1", "2", "3"], ["4"])
