"""Before 5.7, Kombu's event loop waits for ever for Redis to answer a BRPOP over a connection that has gone silent."""

import socket
import time
from contextlib import suppress
from typing import Any

from teei.jobs.compat import waits
from teei.jobs.compat.timed_step import TimedStep
from teei.jobs.compat.versions import Range

AFFECTED = Range("kombu", "5.3", "5.7")


class WatchRedis(TimedStep):
    """Shuts such a connection down. Celery then finds it closed, and connects again."""

    def start(self, consumer: Any) -> None:
        if AFFECTED.holds and consumer.hub and consumer.connection.transport.driver_type == "redis":
            self._unanswered: dict[tuple[Any, float], float] = {}
            self._timer = consumer.hub.call_repeatedly(0.5, self._look, consumer.connection.transport)

    def _look(self, transport: Any) -> None:
        before, self._unanswered, now = self._unanswered, {}, time.monotonic()
        for channel in transport.channels:
            raw = channel._in_poll
            if raw and raw._sock and raw.health_check_interval:
                request = raw, raw.next_health_check  # Each answer moves that on.
                since = self._unanswered[request] = before.get(request, now)
                patience = (getattr(channel, "brpop_timeout", 1) or 1) + raw.health_check_interval
                # A full worker leaves an answer unread. redis-py's `can_read` would take it from the event loop.
                if now - since > patience and not waits.is_ready(raw._sock, 0):
                    with suppress(OSError):
                        socket.socket.shutdown(raw._sock, socket.SHUT_RDWR)  # Beneath any TLS.
