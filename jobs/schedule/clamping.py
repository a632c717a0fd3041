"""Reading times that people typed, such as the last second of 9999 for "never"."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import psycopg
from psycopg.adapt import Loader

from teei.jobs import db

#: Python can show these in any zone. PostgreSQL also stores times that Python cannot hold at all.
EARLIEST, LATEST = datetime(1, 1, 3, tzinfo=UTC), datetime(9999, 12, 29, tzinfo=UTC)
#: What a form or a command takes. In another zone, a time in year 1 or 9999 may be in no year at all.
YEARS = range(2, 9999)

_STRICT: Any = psycopg.adapters.get_loader(psycopg.adapters.types["timestamptz"].oid, psycopg.pq.Format.TEXT)


@contextmanager
def clamped_times() -> Iterator[None]:
    """A time beyond `EARLIEST` or `LATEST` is read as that, so that one absurd row cannot hide the others."""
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
