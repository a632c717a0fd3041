"""Threads for whatever may hang, so that one dead channel, or a frozen database, holds up nothing else."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from django.db import connections

from teei.jobs import db
from teei.jobs.db import own

logger = logging.getLogger("health")

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one cannot keep the process from exiting."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            try:
                own.take()
                value = work()
            finally:
                connections.close_all()
        except Exception as error:
            result.set_exception(error)
        else:
            result.set_result(value)

    threading.Thread(target=run, name="teei-watchdog", daemon=True).start()
    return result


class Background:
    """At most one thread at a time for each name."""

    def __init__(self) -> None:
        self._latest: dict[str, Future[Any]] = {}

    def start(self, name: str, work: Callable[[], Any]) -> None:
        if name not in self._latest or self._latest[name].done():
            self._latest[name] = in_thread(work)
            self._latest[name].add_done_callback(_log_surprise)

    def wait(self, timeout: float) -> None:
        wait(self._latest.values(), timeout)


def _log_surprise(work: Future[Any]) -> None:
    if (error := work.exception()) and not isinstance(error, db.OUTAGE):  # The next pass reports an outage.
        logger.error("The watchdog could not finish sending.", exc_info=error)
