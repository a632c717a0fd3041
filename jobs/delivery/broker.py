"""Our own connection to the broker. Unlike Celery's, it gives up within seconds."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery import Celery, current_app
from kombu import Producer

from teei.jobs.compat import publishing, rabbitmq, tasks
from teei.jobs.db.outage import Outage

TIMEOUT = 1.0
#: After a failure nobody tries for this long, so that a frozen broker costs one timeout and not one for each run.
REST = 2.0


class BrokerDown(Exception):
    pass


def notice_silence(app: Celery) -> None:
    """For a worker. As Celery sets it up, it would wait for ever on a connection to Redis that has gone silent."""
    with app.connection_for_read() as connection:
        if connection.transport.driver_type != "redis":
            return
    chosen = app.conf.broker_transport_options
    # A worker that has nothing to do hears from Redis only once in each polling interval.
    longest_poll = chosen.get("polling_interval") or 1
    ours = {
        "socket_timeout": longest_poll + 3,
        "socket_connect_timeout": 4,
        "socket_keepalive": True,
        "health_check_interval": 3,
    }
    tasks.configure(app, "broker_transport_options", {**ours, **chosen})


class Broker:
    """Shared by the threads of one process."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.outage = Outage("reach the broker")
        self._lock = threading.RLock()
        self._producer: Any = None
        self._resting_until = 0.0

    @contextmanager
    def producer(self) -> Iterator[Producer]:
        """Raises `BrokerDown`, before or during the block, if the broker fails."""
        with self._lock:
            if time.monotonic() < self._resting_until:
                raise BrokerDown
            producer = self._producer = self._producer or self._make_producer()
            try:
                publishing.connect(producer)
                yield producer
            except publishing.broker_errors(producer) as error:
                self.outage.failed(error)
                if not isinstance(error, rabbitmq.Stalled):
                    self.close()
                self._resting_until = time.monotonic() + REST
                raise BrokerDown from error
            self.outage.ended()

    def depth(self, queue: str) -> int:
        """How many messages wait in a queue, not counting those that workers have fetched."""
        with self.producer() as producer:
            return publishing.depth(producer, queue)

    def require(self) -> None:
        """Raise `BrokerDown` now, before a run is marked as sent, if the broker is known to be away."""
        with self.producer():
            pass

    def keeps(self, mark: str) -> bool:
        """Whether the broker still has this mark. If not, it is left there."""
        with self.producer() as producer:
            return publishing.keeps(producer, mark)

    def close(self) -> None:
        producer, self._producer, self._resting_until = self._producer, None, 0.0
        if producer:
            with suppress(Exception):
                producer.connection.collect(socket_timeout=TIMEOUT)

    def _make_producer(self) -> Producer:
        connection = current_app.connection_for_write(
            connect_timeout=TIMEOUT,
            transport_options={
                "socket_timeout": TIMEOUT,
                "socket_connect_timeout": TIMEOUT,
                "retry_on_timeout": False,
                "max_retries": 0,
            },
        )
        return publishing.make_producer(current_app, connection)


broker = Broker()
