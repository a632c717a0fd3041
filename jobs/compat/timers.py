"""Keeps the time limits of finished tasks from filling a worker's main process.

Celery sets a timer for each task that has a time limit, as every job has. Kombu keeps a cancelled timer until it would
have fired. At 500 bytes each, 15 minutes of small jobs would hold 200 MB.
"""

from heapq import heapify
from typing import Any

EVERY = 2


def keep_dropping(consumer: Any) -> Any:
    """Returns a timer, which Celery cancels when it loses the broker. Without an event loop, limits use no timers."""
    return consumer.hub and consumer.hub.call_repeatedly(EVERY, drop_cancelled, consumer.hub.timer)


def drop_cancelled(timer: Any) -> None:
    timer._queue[:] = [scheduled for scheduled in timer._queue if not scheduled.entry.canceled]
    heapify(timer._queue)
