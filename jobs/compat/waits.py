"""Lets us act while psycopg waits for the server, in the thread or greenlet that waits."""

import selectors
import socket
import time
import weakref
from collections.abc import Callable, Generator
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from teei.jobs.compat.versions import Need, Range

#: From this version on psycopg wakes a waiting generator several times a second, and says that nothing is ready.
WAKES = Range("psycopg", "3.3").holds
WAKE_EVERY = 0.1

NEEDS = (Need("notice a silent connection", Range("psycopg", "3.1.13", "4"), lambda: psycopg.Connection.wait),)

#: Gets the connection, and the seconds since its statement was sent. Returns the seconds until its next call.
OnQuiet = Callable[[psycopg.Connection[Any], float], float]


def is_ready(raw: psycopg.Connection[Any] | socket.socket, within: float, events: int = selectors.EVENT_READ) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(raw.fileno(), events)
        return bool(selector.select(within))


def is_watched(raw: psycopg.Connection[Any]) -> bool:
    return "wait" in vars(raw)


def watch(raw: psycopg.Connection[Any], after: float, on_quiet: OnQuiet) -> None:
    """Call `on_quiet` when a statement is under way and no byte has moved for `after` seconds. It may raise."""
    vars(raw)["wait"] = _Wait(raw, after, on_quiet)


class _Wait:
    def __init__(self, raw: psycopg.Connection[Any], after: float, on_quiet: OnQuiet) -> None:
        self._raw = weakref.ref(raw)  # In a cycle, a connection that is dropped would stay open.
        self._after, self._on_quiet = after, on_quiet
        self._sent_at, self._goes_on = 0.0, False

    def __call__(self, steps: Any, *args: Any, **kwargs: Any) -> Any:
        raw: Any = self._raw()
        return type(raw).wait(raw, self._watched(raw, steps), *args, **kwargs)

    def _watched(self, raw: Any, steps: Any) -> Generator[Any, Any, Any]:
        now = time.monotonic()
        if not self._goes_on:  # A COPY, or a stream of rows, is many waits for one statement.
            self._sent_at = now
        due, ready = now + self._after, None
        while True:
            try:
                wanted = steps.send(ready)
            except StopIteration as end:
                self._goes_on = _is_busy(raw)
                return end.value
            while not WAKES and _is_busy(raw) and not is_ready(raw, WAKE_EVERY, wanted):
                due = self._quiet(raw, due)
            ready = yield wanted
            due = time.monotonic() + self._after if ready else self._quiet(raw, due)

    def _quiet(self, raw: Any, due: float) -> float:
        now = time.monotonic()
        if now < due or not _is_busy(raw):
            return due
        pause = self._on_quiet(raw, now - self._sent_at)
        return time.monotonic() + pause


def _is_busy(raw: Any) -> bool:
    """Not so while it waits for a notification, which may never come, and whose timeout is psycopg's to keep."""
    return raw.pgconn.transaction_status == TransactionStatus.ACTIVE
