"""Threads that work for an attempt, each on a database connection of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context

from django.db import connections
from django.utils import timezone, translation

from teei.jobs.compat.tasks import this_app


def together(work: Callable[[], None], threads: int, stop: threading.Event) -> None:
    """Run `work` in that many threads. An error in any, or in the caller, sets `stop`, and is raised once all end."""
    # These belong to the thread. The attempt and Sentry's scope come along in the context.
    app, language, zone = this_app(), translation.get_language(), timezone.get_current_timezone()
    errors: list[BaseException] = []

    def member() -> None:
        app.set_current()
        try:
            with translation.override(language), timezone.override(zone):
                work()
        except BaseException as error:
            stop.set()
            errors.append(error)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(threads, "teei-sweep") as pool:
        try:
            wait([pool.submit(copy_context().run, member) for _ in range(threads)])
        except BaseException:  # A soft time limit or a shutdown arrives here, as a signal.
            stop.set()
            raise
    if errors:
        raise errors[0]
