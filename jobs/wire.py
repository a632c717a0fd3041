"""Several statements in one round trip, straight through libpq.

A round trip costs more than any of our statements does, and a cursor would spend one on BEGIN alone.
"""

from typing import Any

from psycopg import errors, generators
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult


def exchange(raw: Any, script: bytes) -> PGresult:
    """Returns the result of the script's last statement, or raises psycopg's error for the one that failed."""
    with raw.lock:
        raw.pgconn.send_query(script)
        results = raw.wait(generators.execute(raw.pgconn))
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result, encoding=raw.info.encoding)
    return results[-1]


def begin(raw: Any) -> bytes:
    """What psycopg would send before the first statement of a transaction."""
    if raw.autocommit:
        return b""
    level = raw.isolation_level
    return b"BEGIN;" if level is None else f"BEGIN ISOLATION LEVEL {level.name.replace('_', ' ')};".encode()
