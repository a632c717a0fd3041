"""The few statements that every run executes. Planning one costs more than running it, so the server keeps the plan."""

import time
from functools import lru_cache
from typing import Any

import psycopg
from django.db import DatabaseError
from psycopg.errors import InvalidSqlStatementName
from psycopg.rows import dict_row

from jobs import db

#: A plan made for a table of ten tickets would scan it all when, moments later, it holds a hundred thousand.
REPLAN_EVERY = 2.0


class Plans:
    """The prepared statements of one connection."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        # A pooler, which may hand each transaction to another backend, tells its clients a made-up pid.
        self.usable = raw.execute("SELECT pg_backend_pid()", prepare=False).fetchone()[0] == raw.info.backend_pid
        self._made_at = time.monotonic()
        # A cursor that is given the same statement again keeps the adapters that it looked up.
        self._cursor = lru_cache(maxsize=32)(lambda sql: (psycopg.Cursor(raw, row_factory=dict_row), sql))

    def cursor_for(self, sql: str) -> tuple[Any, str]:
        if time.monotonic() - self._made_at > REPLAN_EVERY:
            self.raw.execute("DISCARD PLANS", prepare=False)
            self._made_at = time.monotonic()
        return self._cursor(sql)


def rows(sql: str, /, **params: Any) -> list[dict[str, Any]]:
    """Like `db.rows`, which it falls back to behind a pooler."""
    connection: Any = db.connection()
    if connection.queries_logged:  # Django cannot show the text of a statement that is already prepared.
        return db.rows(sql, **params)
    if (raw := connection.connection) is None:
        connection.ensure_connection()
        raw = connection.connection
    with connection.wrap_database_errors:
        plans = getattr(connection, "teei_plans", None)
        if plans is None or plans.raw is not raw:
            plans = connection.teei_plans = Plans(raw)
        if not plans.usable:
            return db.rows(sql, **params)
        cursor, sql = plans.cursor_for(sql)

    threshold, raw.prepare_threshold = raw.prepare_threshold, 1
    try:
        connection.make_cursor(cursor).execute(sql, params)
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
