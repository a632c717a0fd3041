"""Keeps a worker's database connection from one run to the next, as good as new.

Celery closes Django's connections around every task, and reconnecting costs more than a small job does. So between
runs the connection is taken out of Django's sight. Ordinary tasks still get a new one each time.
"""

from typing import Any

from psycopg import Error, sql
from psycopg.pq import TransactionStatus

from teei.jobs import db
from teei.jobs.prepared import Plans

# DISCARD ALL, less what would undo the prepared statements.
RESET = "CLOSE ALL; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; UNLISTEN *; DISCARD TEMP;"
SET_ON_CONNECT = """
SELECT name, current_setting(name) FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction%%'
UNION ALL SELECT 'role', current_setting('role')
"""


class Session:
    def __init__(self) -> None:
        self._raw: Any = None
        self._reset = b""
        self._wrapper: Any = None
        self._plans: Any = None
        self._resumed = False

    def resume(self) -> None:
        """Hand Django the kept connection, or open one and learn what a new connection looks like."""
        connection: Any = db.connection()
        self._resumed = True
        if connection.connection is not None or connection.pool:
            return
        if self._wrapper is connection and not self._raw.closed:
            connection.connection = self._raw
            return
        self._forget()
        calls = [sql.SQL("set_config({}, {}, false)").format(*row.values()) for row in db.rows(SET_ON_CONNECT)]
        with connection.wrap_database_errors:
            self._plans = Plans.of(connection.connection)
        self._raw, self._wrapper = connection.connection, connection
        restoring = sql.SQL(", ").join(calls).as_bytes(self._raw)
        # In a transaction of its own, so that the statement after it starts one with the right defaults.
        self._reset = b"BEGIN; %s SELECT pg_advisory_unlock_all(), %s; COMMIT;" % (RESET.encode(), restoring)

    def clean(self, *, with_outcome: bool = False) -> None:
        """Undo whatever the run did to its connection, or else drop the connection.

        If the very next statement is the outcome, the two can share a round trip.
        """
        connection = db.connection()
        raw = connection.connection
        if raw is None:
            return
        if connection.in_atomic_block or not raw.autocommit or raw.pgconn.transaction_status != TransactionStatus.IDLE:
            db.disconnect()
        elif raw is self._raw:
            self._plans.put_off(self._reset)
            if not with_outcome:
                try:
                    self._plans.catch_up()
                except Error:
                    db.disconnect()

    def suspend(self) -> None:
        connection = db.connection()
        if connection.connection is self._raw:
            connection.connection = None
        elif self._resumed:  # The run had some other connection, which we could not reset.
            connection.close()
        self._resumed = False

    def _forget(self) -> None:
        if self._raw is not None:
            self._raw.close()
        self._raw = self._wrapper = None
