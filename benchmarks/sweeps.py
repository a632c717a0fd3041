"""Walking a table and writing a row for each of its rows."""

import time
from functools import partial

from django.db import transaction

from benchmarks import work
from benchmarks.rig import Race
from tests.club.models import Latch, Member, Note

ROWS, SINGLE_ROWS, BATCH = 200_000, 5000, 1000

# The statement that does the same with a guard: a key for each row, and an effect for each key that is new.
KEYED_STATEMENT = """
WITH fresh AS (INSERT INTO club_latch (name) SELECT id::text FROM club_member ON CONFLICT DO NOTHING RETURNING name)
INSERT INTO club_note (text, attempt, pid) SELECT name, 0, 0 FROM fresh
"""


def timed(rows, sweep, rig):
    rows = rig.size(rows)
    rig.sql("INSERT INTO club_member (name, visits) SELECT 'Member ' || n, 0 FROM generate_series(1, %s) n", rows)
    rig.sql("VACUUM ANALYZE club_member")
    began = time.perf_counter()
    sweep(rig)
    seconds = time.perf_counter() - began
    assert rig.sql("SELECT count(*), count(DISTINCT text) FROM club_note") == [(rows, rows)]
    return {"rows/s": rows / seconds}


def unguarded_batches(greet, rig):
    last = 0
    while members := list(Member.objects.filter(pk__gt=last).order_by("pk")[:BATCH]):
        with transaction.atomic():
            greet(members)
        last = members[-1].pk


def get_or_create(rig):
    for member in Member.objects.order_by("pk").iterator():
        with transaction.atomic():
            if Latch.objects.get_or_create(name=f"greeted:{member.pk}")[1]:
                Note.write(str(member.pk))


def unguarded_rows(rig):
    for member in Member.objects.order_by("pk").iterator():
        with transaction.atomic():
            Note.write(str(member.pk))


def races(rig):
    batches = f"Keyed sweep of {rig.size(ROWS):,} rows, in batches of {BATCH:,}"
    yield Race(
        f"{batches}, written by bulk_create",
        {
            "teei": partial(timed, ROWS, lambda rig: work.sweeps("bulk_create", BATCH)),
            "The same batches, unguarded": partial(timed, ROWS, partial(unguarded_batches, work.greet)),
        },
    )
    yield Race(
        f"{batches}, written by one INSERT",
        {
            "teei": partial(timed, ROWS, lambda rig: work.sweeps("sql", BATCH)),
            "teei, with concurrency=2": partial(timed, ROWS, lambda rig: work.sweeps("sql", BATCH, 2)),
            "The same batches, unguarded": partial(timed, ROWS, partial(unguarded_batches, work.greet_in_sql)),
            "One SQL statement, with keys": partial(timed, ROWS, lambda rig: rig.sql(KEYED_STATEMENT)),
        },
    )
    yield Race(
        f"Keyed sweep of {rig.size(SINGLE_ROWS):,} rows, one at a time",
        {
            "teei": partial(timed, SINGLE_ROWS, lambda rig: work.sweeps("create")),
            "get_or_create on a key, and the effect": partial(timed, SINGLE_ROWS, get_or_create),
            "The effect alone, in a transaction": partial(timed, SINGLE_ROWS, unguarded_rows),
        },
    )
