"""The ledger's statements are written for READ COMMITTED. At a stricter level, two that meet on a row fail."""

from typing import Any, Self

import psycopg
from psycopg.pq import TransactionStatus

#: Statements that are sent together share a transaction, so this costs no round trip and leaves nothing on the session.
PREFIX = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"


class Cursor(psycopg.ClientCursor[Any]):
    """Outside a transaction, its statements are READ COMMITTED whatever the database's default is."""

    def execute(self, query: Any, *args: Any, **kwargs: Any) -> Self:
        raw = self.connection
        if not (isinstance(query, str) and raw.autocommit and raw.info.transaction_status == TransactionStatus.IDLE):
            return super().execute(query, *args, **kwargs)
        super().execute(PREFIX + query, *args, **kwargs)
        self.nextset()
        return self
