"""Before 5.7, Kombu's event loop waits for ever for Redis to answer a BRPOP over a connection that has gone silent."""

import socket
import time
from contextlib import suppress
from selectors import EVENT_READ, DefaultSelector
from typing import Any

from celery import bootsteps

from teei.jobs.compat.versions import Range

AFFECTED = Range("kombu", "5.3", "5.7")


class WatchRedis(bootsteps.StartStopStep):
    """Shuts such a connection down. Celery then finds it closed, and connects again."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None

    def start(self, consumer: Any) -> None:
        if AFFECTED.holds and consumer.hub and consumer.connection.transport.driver_type == "redis":
            self._unanswered: dict[tuple[Any, float], float] = {}
            self._timer = consumer.hub.call_repeatedly(0.5, self._look, consumer.connection.transport)

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()

    def _look(self, transport: Any) -> None:
        before, self._unanswered, now = self._unanswered, {}, time.monotonic()
        for channel in transport.channels:
            raw = channel._in_poll
            if raw and raw._sock and raw.health_check_interval:
                request = raw, raw.next_health_check  # Each answer moves that on.
                since = self._unanswered[request] = before.get(request, now)
                patience = (getattr(channel, "brpop_timeout", 1) or 1) + raw.health_check_interval
                if now - since > patience and not _has_answer(raw._sock):
                    with suppress(OSError):
                        socket.socket.shutdown(raw._sock, socket.SHUT_RDWR)  # Beneath any TLS.


def _has_answer(sock: socket.socket) -> bool:
    """A worker that is full leaves it unread. redis-py's `can_read` would take it from the event loop."""
    with DefaultSelector() as selector:
        selector.register(sock, EVENT_READ)
        return bool(selector.select(0))
