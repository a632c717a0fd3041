"""Several statements in one round trip, straight through libpq.

A round trip costs more than any of a run's statements does, and a cursor would spend one on BEGIN alone.
"""

from typing import Any

import psycopg
from psycopg import adapt, errors, pq

from teei.jobs.compat.versions import Optimisation, Range

DIRECT = Optimisation("sending a run's statements straight through libpq", Range("psycopg", "3.1.13", "3.4"))


class Wire:
    """For one psycopg connection. It keeps the adapters that it has looked up, for each statement."""

    def __init__(self, cursor: Any) -> None:
        self._cursor, self._raw = cursor, cursor.connection
        self._adapters: dict[str, tuple[Any, list[str]]] = {}

    def rows(self, first: str, sql: str, params: dict[str, Any]) -> list[dict[str, Any]]:
        """Run the script `first`, then BEGIN if psycopg would, then `sql`. Call only outside a transaction."""
        encoding = self._raw.info.encoding
        adapters, columns = self._adapters.get(sql) or (adapt.Transformer(self._cursor), [])
        literals = {name.encode(): b"NULL" if v is None else adapters.as_literal(v) for name, v in params.items()}
        result = self._exchange((first + self._begin()).encode(encoding) + sql.encode(encoding) % literals)
        adapters.set_pgresult(result, set_loaders=not columns)
        if not columns:
            columns = [result.fname(index).decode() for index in range(result.nfields)]
            if len(self._adapters) > 32:  # A sweep's statement has its queryset in it, so there is no end of them.
                self._adapters.clear()
            self._adapters[sql] = adapters, columns
        return [dict(zip(columns, row, strict=True)) for row in adapters.load_rows(0, result.ntuples, tuple)]

    def _begin(self) -> str:
        if self._raw.autocommit:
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
