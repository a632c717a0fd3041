"""The one database that holds the truth, and its clock."""

from datetime import datetime
from typing import Any

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.db import InterfaceError, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from teei.jobs import conf

#: What a stopped, restarted or unreachable server raises.
OUTAGE = (OperationalError, InterfaceError)

_TIME_LOADER: Any = psycopg.adapters.get_loader(psycopg.adapters.types["timestamptz"].oid, psycopg.pq.Format.TEXT)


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


def rows(sql: str, /, **params: Any) -> list[dict[str, Any]]:
    """Run one statement and return its rows, if it has any."""
    with connection().cursor() as cursor:
        read_times_in_c(cursor.cursor)
        cursor.execute(sql, params)
        if not (description := cursor.description):
            return []
        names = [column.name for column in description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def now() -> datetime:
    return rows("SELECT clock_timestamp() AS now")[0]["now"]


def disconnect() -> None:
    """Forget this thread's connection, in whatever state it is, so that the next query opens another."""
    broken = connection()
    del connections[conf.database()]
    broken.close()


def end_transactions(tag: str) -> None:
    """End the sessions that are inside a transaction carrying `tag`. A stored pid would be wrong behind a pooler."""
    rows(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE application_name = %(tag)s AND datname = current_database() AND pid <> pg_backend_pid()",
        tag=tag,
    )
