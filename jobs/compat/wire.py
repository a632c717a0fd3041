"""Several statements in one round trip, straight through libpq.

A round trip costs more than any of a run's statements does, and a cursor would spend one on BEGIN alone.
"""

from functools import lru_cache
from typing import Any

import psycopg
from psycopg import adapt, errors, pq

from teei.jobs.compat.versions import Optimisation, Range

DIRECT = Optimisation("sending a run's statements straight through libpq", Range("psycopg", "3.1.13", "3.4"))

IMMUTABLE = (str, int, float, type(None))


class Statement:
    """What one call of a statement leaves for the next: its adapters, and its arguments, most of which come again."""

    def __init__(self, cursor: Any) -> None:
        self._adapters = adapt.Transformer(cursor)
        self._columns: list[str] = []
        self._params: dict[str, Any] = {}
        self._literals: dict[bytes, Any] = {}

    def literals(self, params: dict[str, Any]) -> dict[bytes, Any]:
        for name, value in params.items():
            if self._params.get(name, ...) is not value:
                self._literals[name.encode()] = b"NULL" if value is None else self._adapters.as_literal(value)
                self._params[name] = value if isinstance(value, IMMUTABLE) else ...
        return self._literals

    def rows(self, result: Any) -> list[dict[str, Any]]:
        self._adapters.set_pgresult(result, set_loaders=not self._columns)
        self._columns = self._columns or [result.fname(index).decode() for index in range(result.nfields)]
        return [
            dict(zip(self._columns, row, strict=True)) for row in self._adapters.load_rows(0, result.ntuples, tuple)
        ]


class Wire:
    """For one psycopg connection."""

    def __init__(self, cursor: Any) -> None:
        self._raw = cursor.connection
        # A sweep's statement has its queryset in it, so there is no end of them.
        self._statement = lru_cache(32)(lambda _: Statement(cursor))

    def rows(self, first: str, sql: str, params: dict[str, Any]) -> list[dict[str, Any]]:
        """Run the script `first`, then BEGIN if psycopg would, then `sql`."""
        encoding, statement = self._raw.info.encoding, self._statement(sql)
        script = (first + self._begin()).encode(encoding) + sql.encode(encoding) % statement.literals(params)
        return statement.rows(self._exchange(script))

    def _begin(self) -> str:
        if self._raw.autocommit or self._raw.pgconn.transaction_status != pq.TransactionStatus.IDLE:
            return ""
        level = self._raw.isolation_level
        return "BEGIN;" if level is None else f"BEGIN ISOLATION LEVEL {level.name.replace('_', ' ')};"

    def _exchange(self, script: bytes) -> Any:
        """Returns the result of the script's last statement, or raises psycopg's error for the one that failed."""
        raw = self._raw
        with raw.lock:
            raw.pgconn.send_query(script)
            results = raw.wait(psycopg.generators.execute(raw.pgconn))
        if (result := results[-1]).status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result, encoding=raw.info.encoding)
        return result
