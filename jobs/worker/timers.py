"""Keeps the time limits of finished tasks from filling a worker's main process.

Celery sets a timer for each task that has a time limit, as every job has. Kombu keeps a cancelled timer until it would
have fired. At 500 bytes each, 15 minutes of small jobs would hold 200 MB.
"""

from heapq import heapify
from typing import Any

from celery import bootsteps

EVERY = 2


class DropCancelledTimers(bootsteps.StartStopStep):
    """Starts with each new connection to the broker, since Celery cancels a consumer's timers when it loses one."""

    _repeating: Any = None

    def start(self, consumer: Any) -> None:
        if consumer.hub:  # Without an event loop, limits use no timers.
            self._repeating = consumer.hub.call_repeatedly(EVERY, drop_cancelled, consumer.hub.timer)

    def stop(self, consumer: Any) -> None:
        if self._repeating:
            self._repeating.cancel()


def drop_cancelled(timer: Any) -> None:
    timer._queue[:] = [scheduled for scheduled in timer._queue if not scheduled.entry.canceled]
    heapify(timer._queue)
