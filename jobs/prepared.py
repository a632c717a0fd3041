"""The few statements that every run executes. Planning one costs more than running it, so the server keeps the plan."""

import time
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from django.db import DatabaseError
from psycopg.errors import InvalidSqlStatementName
from psycopg.rows import dict_row

from jobs import db

#: A plan made for a table of ten tickets would scan it all when, moments later, it holds a hundred thousand.
REPLAN_EVERY = 2.0


@dataclass
class Plans:
    usable: bool
    made_at: float


_plans: WeakKeyDictionary[Any, Plans] = WeakKeyDictionary()


def rows(sql: str, /, **params: Any) -> list[dict[str, Any]]:
    """Like `db.rows`, which it falls back to behind a pooler."""
    connection: Any = db.connection()
    connection.ensure_connection()
    raw = connection.connection
    with connection.wrap_database_errors:
        plans = _plans_of(raw)
        cursor = psycopg.Cursor(raw, row_factory=dict_row)
    if not plans.usable:
        return db.rows(sql, **params)

    wrap = connection.make_debug_cursor if connection.queries_logged else connection.make_cursor
    threshold, raw.prepare_threshold = raw.prepare_threshold, 1
    try:
        wrap(cursor).execute(sql, params)
    except DatabaseError as error:
        if not isinstance(error.__cause__, InvalidSqlStatementName):
            raise
        plans.usable = False  # Someone ran DISCARD ALL.
        if connection.in_atomic_block:
            raise
        return db.rows(sql, **params)
    finally:
        raw.prepare_threshold = threshold
    return cursor.fetchall()


def _plans_of(raw: Any) -> Plans:
    now = time.monotonic()
    if (plans := _plans.get(raw)) is None:
        # A pooler, which may hand each transaction to another backend, tells its clients a made-up pid.
        (pid,) = raw.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
        plans = _plans[raw] = Plans(pid == raw.info.backend_pid, now)
    elif plans.usable and now - plans.made_at > REPLAN_EVERY:
        raw.execute("DISCARD PLANS", prepare=False)
        plans.made_at = now
    return plans
