"""The one database that holds the truth, and its clock."""

from datetime import datetime
from typing import Any

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.db import InterfaceError, InternalError, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from teei.jobs import conf
from teei.jobs.compat import surroundings, wire
from teei.jobs.db import read_committed

#: From a server that is stopped, unreachable, read-only, or out of connections or disk; or from an empty pool.
OUTAGE = (OperationalError, InterfaceError, InternalError)

READ_ONLY, LOCKED, CANCELLED, NOT_SERIALIZABLE = "25006", "55P03", "57014", "40001"

#: A role that was assumed may neither see into nor end the sessions of the role that logged in, which itself may.
AS_LOGIN = "SET LOCAL ROLE NONE;"

# Else a transaction goes on seeing the sessions as they were when it first looked.
LOOK_AFRESH = "SELECT pg_stat_clear_snapshot();"

END_TRANSACTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = %(tag)s AND datname = current_database() AND pid <> pg_backend_pid()
"""

_TIME_LOADER: Any = psycopg.adapters.get_loader(psycopg.adapters.types["timestamptz"].oid, psycopg.pq.Format.TEXT)


def sqlstate(error: BaseException) -> str:
    """Empty unless the server refused a statement."""
    return getattr(error.__cause__, "sqlstate", None) or ""


def is_outage(error: BaseException) -> bool:
    """Django files some refusals of one statement under outages too: a value too large, a lock, a timeout."""
    if isinstance(error, InternalError):
        return sqlstate(error) == READ_ONLY
    return isinstance(error, OUTAGE) and not sqlstate(error).startswith(("54", LOCKED, CANCELLED))


def may_pass(error: BaseException) -> bool:
    """Whether the same statement may work later: after an outage, or once a lock is free."""
    return is_outage(error) or sqlstate(error) in (LOCKED, CANCELLED)


def connection() -> BaseDatabaseWrapper:
    return connections[conf.database()]


def unfit() -> str | None:
    """Why the database cannot hold the ledger, if it cannot."""
    if (vendor := connection().vendor) == "postgresql":
        return None
    return (
        f"Jobs need PostgreSQL, whose row locks and unique indexes keep an effect from happening twice, but "
        f"DATABASES[{conf.database()!r}] is {vendor}. Point JOBS_DATABASE at a PostgreSQL database."
    )


def require_postgresql() -> None:
    if problem := unfit():
        raise ImproperlyConfigured(problem)


def atomic() -> transaction.Atomic:
    return transaction.atomic(using=conf.database())


def read_times_in_c(cursor: psycopg.Cursor[Any]) -> psycopg.Cursor[Any]:
    """Django puts a loader written in Python in the place of psycopg's, and it is ten times as slow."""
    cursor.adapters.register_loader("timestamptz", _TIME_LOADER)
    return cursor


def _cursor() -> Any:
    django = connection()
    if django.vendor != "postgresql":
        return django.cursor()
    django.close_if_health_check_failed()
    django.ensure_connection()
    with django.wrap_database_errors, read_committed.cursors(django.connection):
        return django.cursor()


def rows(sql: str, /, **params: Any) -> list[dict[str, Any]]:
    """Run one statement and return its rows, if it has any."""
    with _cursor() as cursor:
        read_times_in_c(cursor.cursor)
        cursor.execute(sql, params)
        if not (description := cursor.description):
            return []
        names = [column.name for column in description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def call(sql: str, /, **params: Any) -> list[dict[str, Any]]:
    """Like `rows`, for the statements of every run or look. As the first of a transaction, it takes BEGIN along."""
    django: Any = connection()
    raw, first = django.connection, vars(django).pop("teei_put_off", "")
    status = None if raw is None or django.needs_rollback else raw.pgconn.transaction_status
    is_idle = status == TransactionStatus.IDLE
    is_usable = is_idle or (status == TransactionStatus.INTRANS and not first)
    # Whoever watches Django's queries gets to see ours.
    if is_usable and wire.DIRECT.applies and not (django.queries_logged or django.execute_wrappers):
        if not hasattr(raw, "teei_wire"):
            raw.teei_wire = wire.Wire(read_times_in_c(raw.cursor()))
        with django.wrap_database_errors:
            prefix = read_committed.PREFIX if is_idle and raw.autocommit else ""
            return raw.teei_wire.rows(first + prefix, sql, params)
    if first:
        script(first)
    return rows(sql, **params)


def call_for_the_project(sql: str, /, **params: Any) -> list[dict[str, Any]]:
    """Like `call`, on a caller's connection. It gets Django's health check, and a test may have forbidden it."""
    django = connection()
    django.close_if_health_check_failed()
    django.ensure_connection()
    return (rows if "cursor" in vars(django) else call)(sql, **params)


def put_off(statements: str) -> None:
    """Have them run at the start of the next `call`, in its round trip."""
    vars(connection())["teei_put_off"] = statements


def script(statements: str) -> None:
    with connection().cursor() as cursor:
        cursor.execute(statements)


def now() -> datetime:
    return rows("SELECT clock_timestamp() AS now")[0]["now"]


def disconnect() -> None:
    """Forget this thread's connection, in whatever state it is, so that the next query opens another."""
    broken = connection()
    del connections[conf.database()]
    broken.close()
    surroundings.copy_backend_state(broken, connection())  # Its caller goes on in the same tenant.


def end_transactions(tag: str) -> None:
    """End the sessions that are inside a transaction carrying `tag`. A stored pid would be wrong behind a pooler."""
    with atomic():
        script(AS_LOGIN + LOOK_AFRESH)
        rows(END_TRANSACTIONS, tag=tag)
        connection().set_rollback(True)  # The caller gets its role back, and the sessions stay ended.
