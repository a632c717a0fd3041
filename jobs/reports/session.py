"""How reports use the connection: at one instant, and whatever times the rows hold."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import psycopg
from psycopg.adapt import Loader

from teei.jobs import db

#: The planner takes a probe for each row to be costly, and would spend longer compiling a statement than running it.
BEGIN = """
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit = off; SET LOCAL statement_timeout = '15s'
"""

#: Python can show these in any zone. PostgreSQL also stores times that Python cannot hold at all.
EARLIEST, LATEST = datetime(1, 1, 3, tzinfo=UTC), datetime(9999, 12, 29, tzinfo=UTC)

_STRICT: Any = psycopg.adapters.get_loader(psycopg.adapters.types["timestamptz"].oid, psycopg.pq.Format.TEXT)


@contextmanager
def one_instant() -> Iterator[None]:
    """Else a run that ended between two queries would be in neither. A caller's transaction is used as it is."""
    with clamped_times():
        if db.connection().in_atomic_block:
            yield
            return
        with db.atomic():
            db.rows(BEGIN)
            yield


@contextmanager
def clamped_times() -> Iterator[None]:
    """A time beyond `EARLIEST` or `LATEST` is read as that, so that one absurd row cannot fail a whole report."""
    with db.connection().execute_wrapper(_clamp):
        yield


def _clamp(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    context["cursor"].cursor.adapters.register_loader("timestamptz", _ClampingLoader)
    return execute(sql, params, many, context)


class _ClampingLoader(Loader):
    def __init__(self, oid: int, context: Any = None) -> None:
        super().__init__(oid, context)
        self._strictly = _STRICT(oid, context).load

    def load(self, data: Any) -> datetime:
        try:
            moment: datetime = self._strictly(data)
        except psycopg.DataError:
            return EARLIEST if bytes(data).endswith((b"BC", b"-infinity")) else LATEST
        return moment if 1 < moment.year < 9999 else min(max(moment, EARLIEST), LATEST)
