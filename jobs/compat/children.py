"""Has a prefork worker notice at once that a child has died.

Celery is woken when the child's pipe closes. That is often too soon to collect it, and its next look is 5 s later.
"""

import os
from functools import partial
from typing import Any

from teei.jobs.compat.timed_step import TimedStep

EVERY = 0.5


class WatchChildren(TimedStep):
    def start(self, consumer: Any) -> None:
        if consumer.hub:
            self._timer = consumer.hub.call_repeatedly(EVERY, consumer.pool.maintain_pool)


def give_up_on_torn_results(consumer: Any) -> None:
    """A child that is ended while it writes a long result leaves half of it. A stopping pool would wait for the rest.

    One traceback can overfill the pipe, and nobody reads that while the broker is away.
    """
    results: Any = getattr(getattr(consumer.pool, "_pool", None), "_result_handler", None)
    if not hasattr(results, "fileno_to_outq"):
        return
    read_the_rest = results.on_stop_not_started

    def read_what_will_come() -> None:
        for child in results.fileno_to_outq.values():
            pipe = child.outq._reader
            pipe._recv = partial(pipe._recv, read=partial(_read, child, pipe))
        read_the_rest()
        for child in list(results.fileno_to_outq.values()):
            pipe = child.outq._reader
            while child._is_alive():  # Celery is about to wait for it, and reads nothing of a task that it forgot.
                if pipe.poll(0.05):
                    os.read(pipe.fileno(), 65536)

    results.on_stop_not_started = read_what_will_come


def _read(child: Any, pipe: Any, descriptor: int, size: int) -> bytes:
    """The pipe itself never ends, since the parent and the other children hold its other end too."""
    while child._is_alive() and not pipe.poll(EVERY):
        pass
    return os.read(descriptor, size) if pipe.poll(0) else b""
