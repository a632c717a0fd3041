"""One plain table, with no constraint, in which both kinds of job write. It takes a duplicate as readily as not."""

import time
from collections.abc import Callable
from datetime import datetime

from django.db import connection

ITEMS = 10
KILLED_AFTER = 5
PATIENCE = 90


def create() -> None:
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE ledger (entry text, at timestamptz DEFAULT clock_timestamp())")


def write(entry: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO ledger (entry) VALUES (%s)", [entry])


def times(entry: str) -> list[datetime]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT at FROM ledger WHERE entry = %s ORDER BY at", [entry])
        return [at for (at,) in cursor]


def count(entry: str) -> int:
    return len(times(entry))


def wait_for(entry: str, how_many: int = 1, meanwhile: Callable[[], None] = lambda: None) -> bool:
    deadline = time.monotonic() + PATIENCE
    while count(entry) < how_many:
        if time.monotonic() > deadline:
            return False
        meanwhile()
        time.sleep(0.05)
    return True


def meet_the_other_tick(side: str) -> None:
    """Holds each of two ticks until both are here, so that they race on every run and not one in a thousand."""
    write(f"{side} tick arrived")
    wait_for(f"{side} tick arrived", 2)


def fetch(item: int) -> None:
    """Stands for a slow call, during which the worker is killed."""
    if item == KILLED_AFTER:
        wait_for("worker killed")
