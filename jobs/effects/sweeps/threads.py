"""Threads that work for an attempt, each on a database connection of its own."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import Context

from teei.jobs import db
from teei.jobs.effects.sweeps.inheritance import Inheritance
from teei.jobs.text import summary

logger = logging.getLogger("jobs")


def together(work: Callable[[], None], threads: int, stop: threading.Event) -> None:
    """Run `work` in that many threads. An error in any, or in the caller, sets `stop`, and is raised once all end."""
    inheritance = Inheritance()
    errors: list[BaseException] = []
    refusals: list[BaseException] = []

    def member() -> None:
        has_begun = False
        try:
            with inheritance.taken():
                has_begun = True
                work()
        except BaseException as error:
            if not has_begun and db.is_outage(error):
                logger.warning("A sweep goes on without one of its threads, which cannot connect: %s", summary(error))
                refusals.append(error)
            else:
                stop.set()
                errors.append(error)

    with ThreadPoolExecutor(threads, "teei-sweep") as pool:
        try:
            wait([pool.submit(Context().run, member) for _ in range(threads)])
        except BaseException:  # A soft time limit or a shutdown arrives here, as a signal.
            stop.set()
            raise
    if errors:
        raise errors[0]
    if len(refusals) == threads:  # The caller has a connection already.
        work()
