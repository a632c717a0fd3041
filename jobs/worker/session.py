"""Keeps a worker's database connection from one run to the next, as good as new.

Celery closes Django's connections around every task, and reconnecting costs more than a small job does. So the
connection is out of Django's sight except while the ledger or a job uses it. Ordinary tasks still get a new one.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from psycopg import sql
from psycopg.pq import TransactionStatus

from teei.jobs import db
from teei.jobs.db import own

# DISCARD ALL, less what would undo the plans of the ledger's functions.
RESET = "CLOSE ALL; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; UNLISTEN *; DISCARD TEMP;"
SET_ON_CONNECT = """
SELECT name, current_setting(name) FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction%%'
UNION ALL SELECT 'role', current_setting('role')
"""


class Session:
    """An inline caller's: its connection is its own, and is left alone."""

    def open(self) -> None:
        pass

    def for_the_ledger(self) -> AbstractContextManager[object]:
        return nullcontext()

    def for_the_job(self) -> AbstractContextManager[object]:
        return nullcontext()

    def clean(self, *, with_next_call: bool) -> None:
        """Undo whatever the job did to the connection. If the next statement is a `db.call`, in its round trip."""


class KeptSession(Session):
    def __init__(self) -> None:
        self._raw: Any = None
        self._wrapper: Any = None
        self._reset = ""
        self._is_dirty = False

    def open(self) -> None:
        """Unless Django has a connection, make one and learn what a new connection looks like."""
        connection: Any = db.connection()
        if connection.connection is not None or connection.pool:
            return
        self.close()
        theirs, connection.settings_dict = connection.settings_dict, own.with_timeouts(connection.settings_dict)
        try:
            connection.ensure_connection()
        finally:
            connection.settings_dict = theirs
        calls = [sql.SQL("set_config({}, {}, false)").format(*row.values()) for row in db.rows(SET_ON_CONNECT)]
        self._raw, self._wrapper = connection.connection, connection
        restoring = sql.SQL(", ").join(calls).as_string(self._raw)
        # In a transaction of its own, so that the statement after it starts one with the right defaults.
        self._reset = f"BEGIN; {RESET} SELECT pg_advisory_unlock_all(), {restoring}; COMMIT;"

    def close(self) -> None:
        if self._raw is not None:
            self._raw.close()
        self._raw = self._wrapper = None
        self._is_dirty = False

    @contextmanager
    def for_the_ledger(self) -> Iterator[None]:
        connection = db.connection()
        if _is_in_transaction(connection):  # The task left it open.
            db.disconnect()
            connection = db.connection()
        had_none, token = self._lend(connection), own.at_work.set(True)
        try:
            yield
        finally:
            own.at_work.reset(token)
            if not self._take_back() and had_none:
                db.connection().close()

    @contextmanager
    def for_the_job(self) -> Iterator[None]:
        connection = db.connection()
        had_none, token = self._lend(connection), own.at_work.set(True)
        self._is_dirty |= had_none
        try:
            yield
        finally:
            own.at_work.reset(token)
            if had_none and _is_in_transaction(connection):
                db.disconnect()
            elif had_none:
                self._take_back()

    def clean(self, *, with_next_call: bool) -> None:
        if self._is_dirty and not self._is_lent():
            self.close()
        if self._is_dirty:
            self._is_dirty = False
            (db.put_off if with_next_call else db.script)(self._reset)

    def _lend(self, connection: Any) -> bool:
        """False if Django has a connection already, which is then used as it is."""
        if connection.connection is not None:
            return False
        if self._wrapper is connection and not self._raw.closed:
            connection.connection = self._raw
        return True

    def _is_lent(self) -> bool:
        return self._raw is not None and self._wrapper.connection is self._raw and not self._raw.closed

    def _take_back(self) -> bool:
        if is_lent := self._is_lent():
            self._wrapper.connection = None
            self._wrapper.close()  # So that a backend forgets what it had set on it, as django-tenants does the schema.
        return is_lent


def _is_in_transaction(connection: Any) -> bool:
    raw = connection.connection
    return raw is not None and (
        connection.in_atomic_block or not raw.autocommit or raw.pgconn.transaction_status != TransactionStatus.IDLE
    )
