"""The ledger's statements are written for READ COMMITTED. At a stricter level, two that meet on a row fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import psycopg
from psycopg.pq import TransactionStatus

#: Statements that are sent together share a transaction, so this costs no round trip and leaves nothing on the session.
PREFIX = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"


class Cursor(psycopg.ClientCursor[Any]):
    """Outside a transaction, its statements are READ COMMITTED whatever the database's default is."""

    def execute(self, query: Any, *args: Any, **kwargs: Any) -> Self:
        if not (isinstance(query, str) and _is_between_transactions(self.connection)):
            return super().execute(query, *args, **kwargs)
        super().execute(PREFIX + query, *args, **kwargs)
        self.nextset()
        return self


def is_needed(raw: Any) -> bool:
    """Whether a statement that is sent now would get a stricter level. The server is asked once for each connection."""
    if not _is_between_transactions(raw):
        return False
    if not hasattr(raw, "teei_is_strict"):
        raw.teei_is_strict = raw.execute("SHOW default_transaction_isolation").fetchone()[0] != "read committed"
    return raw.teei_is_strict


@contextmanager
def cursors(raw: Any) -> Iterator[None]:
    """Those that are made in the block, on a connection that is the project's."""
    theirs = raw.cursor_factory
    if is_needed(raw):
        raw.cursor_factory = Cursor
    try:
        yield
    finally:
        raw.cursor_factory = theirs


def _is_between_transactions(raw: Any) -> bool:
    return raw.autocommit and raw.pgconn.transaction_status == TransactionStatus.IDLE
