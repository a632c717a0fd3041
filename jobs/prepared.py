"""The few statements that every run executes. Planning one costs more than running it, so the server keeps the plan."""

import re
import time
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from psycopg import Error, OperationalError
from psycopg.adapt import Transformer
from psycopg.errors import DuplicatePreparedStatement, InvalidSqlStatementName
from psycopg.pq import TransactionStatus

from teei.jobs import db, wire

#: A plan made for a table of ten tickets would scan it all when, moments later, it holds a hundred thousand.
REPLAN_EVERY = 2.0
#: A sweep's statement has its queryset in it, so there is no end of different ones.
MOST_KEPT = 32

PLACEHOLDER = re.compile(r"%%|%\((\w+)\)s")


@dataclass
class Statement:
    name: bytes
    parameters: list[str]
    #: It keeps the adapters that it has looked up.
    adapters: Any
    columns: list[str] | None = None


class Plans:
    """The prepared statements of one connection."""

    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._kept: dict[str, Statement] = {}
        self._made_at = time.monotonic()
        self._errand = b""
        # A pooler, which may hand each transaction to another backend, tells its clients a made-up pid.
        self.usable = wire.exchange(raw, b"SELECT pg_backend_pid()").get_value(0, 0) == b"%d" % raw.info.backend_pid

    @classmethod
    def of(cls, raw: Any) -> "Plans":
        if not hasattr(raw, "teei_plans"):
            raw.teei_plans = cls(raw)
        return raw.teei_plans

    def put_off(self, script: bytes) -> None:
        """Have `script` run just before the next of our statements, in the same round trip."""
        self._errand = script

    def catch_up(self) -> None:
        """Run what was put off. If that fails, the connection is good for nothing."""
        if self._errand:
            try:
                wire.exchange(self._raw, self._errand)
            except Error as error:
                raise OperationalError(f"The connection could not be reset: {error}") from error
            self._errand = b""

    def rows(self, sql: str, params: dict[str, Any]) -> list[dict[str, Any]]:
        statement = self._kept.get(sql) or self._prepare(sql)
        adapters = statement.adapters
        values = b",".join([adapters.as_literal(params[name]) for name in statement.parameters])
        call = b"EXECUTE %s(%s)" % (statement.name, values) if values else b"EXECUTE " + statement.name
        script = self._errand + wire.begin(self._raw) + self._replan() + call
        try:
            result = wire.exchange(self._raw, script)
        except Error:
            self.catch_up()  # It may have been the errand that failed.
            raise
        self._errand = b""
        adapters.set_pgresult(result, set_loaders=statement.columns is None)
        if statement.columns is None:
            statement.columns = [(result.fname(index) or b"").decode() for index in range(result.nfields)]
        rows = adapters.load_rows(0, result.ntuples, tuple)
        return [dict(zip(statement.columns, row, strict=True)) for row in rows]

    def _replan(self) -> bytes:
        if time.monotonic() - self._made_at < REPLAN_EVERY:
            return b""
        self._made_at = time.monotonic()
        return b"DISCARD PLANS;"

    def _prepare(self, sql: str) -> Statement:
        self.catch_up()
        if len(self._kept) >= MOST_KEPT:
            wire.exchange(self._raw, b"DEALLOCATE " + self._kept.pop(next(iter(self._kept))).name)
        parameters = list(dict.fromkeys(filter(None, PLACEHOLDER.findall(sql))))
        numbered = sql % {name: f"${number}" for number, name in enumerate(parameters, 1)}
        text = numbered.encode(self._raw.info.encoding)
        name = b"teei_" + blake2b(text, digest_size=16).hexdigest().encode()
        wire.exchange(self._raw, b"PREPARE %s AS %s" % (name, text))
        self._kept[sql] = Statement(name, parameters, Transformer(db.read_times_in_c(self._raw.cursor())))
        return self._kept[sql]


def rows(sql: str, /, **params: Any) -> list[dict[str, Any]]:
    """Like `db.rows`. As the first statement of a transaction, it takes BEGIN along."""
    connection: Any = db.connection()
    if connection.connection is None:
        connection.ensure_connection()
    raw = connection.connection
    with connection.wrap_database_errors:
        # Further into a transaction, there would be no way back from finding that the statement is gone.
        if raw.pgconn.transaction_status == TransactionStatus.IDLE and not connection.needs_rollback:
            plans = Plans.of(raw)
            # Whoever watches Django's queries gets to see ours, at the price of their plans.
            if plans.usable and not (connection.queries_logged or connection.execute_wrappers):
                try:
                    return plans.rows(sql, params)
                except (InvalidSqlStatementName, DuplicatePreparedStatement):  # Such as after DISCARD ALL.
                    plans.usable = False
                    raw.rollback()
            plans.catch_up()
    return db.rows(sql, **params)
