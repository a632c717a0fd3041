"""Has a prefork worker notice at once that a child has died.

Celery is woken when the child's pipe closes. That is often too soon to collect it, and its next look is 5 s later.
"""

from typing import Any

from celery import bootsteps

EVERY = 0.5


class WatchChildren(bootsteps.StartStopStep):
    """Starts with each new connection to the broker, since Celery drops its timers with the old one."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None

    def start(self, consumer: Any) -> None:
        if consumer.hub:
            self._timer = consumer.hub.call_repeatedly(EVERY, consumer.pool.maintain_pool)

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()
