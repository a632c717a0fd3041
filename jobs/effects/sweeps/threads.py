"""Threads that work for an attempt, each on a database connection of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import Context

from teei.jobs.effects.sweeps.inheritance import Inheritance


def together(work: Callable[[], None], threads: int, stop: threading.Event) -> None:
    """Run `work` in that many threads. An error in any, or in the caller, sets `stop`, and is raised once all end."""
    inheritance = Inheritance()
    errors: list[BaseException] = []

    def member() -> None:
        try:
            with inheritance.taken():
                work()
        except BaseException as error:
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
