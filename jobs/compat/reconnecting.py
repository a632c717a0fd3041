"""Keeps a worker alive when Redis goes away while it has a message in hand.

Kombu 5.7 starts to close a Redis channel by finishing its pending read. If that read fails, the channel stays open,
yet Celery detaches its transport. Whatever touches the channel next (a second close, an acknowledgement) raises an
AttributeError, which Celery takes for unrecoverable. The failed read is no longer pending, so closing again works.
"""

from collections.abc import Callable
from functools import partial
from typing import Any


def protect(consumer: Any) -> None:
    clean_up = consumer.on_connection_error_after_connected

    def clean_up_fully(error: Exception) -> None:
        connection = consumer.connection
        if connection.transport.driver_type == "redis":
            for channel in connection.transport.channels:
                channel.close = partial(_insist, channel.close, connection.connection_errors)
        clean_up(error)

    consumer.on_connection_error_after_connected = clean_up_fully


def _insist(close: Callable[[], None], broken: tuple[type[Exception], ...]) -> None:
    try:
        close()
    except broken:
        close()
