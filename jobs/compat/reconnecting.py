"""Keeps a worker alive when Redis goes away while it has a message in hand.

Kombu starts to close a Redis channel by finishing its pending read. If that read fails, the channel stays open,
yet Celery detaches its transport. Whatever touches the channel next (a second close, an acknowledgement) raises an
AttributeError, which Celery takes for unrecoverable. The failed read is no longer pending, so closing again works.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from teei.jobs.compat.versions import Need, Range

#: Where a worker is seen to end. The mend is harmless elsewhere, and so is always made.
AFFECTED = Range("celery", "5.7")


def _find_clean_up() -> object:
    from celery.worker.consumer import Consumer  # A web process has no other use for it.

    return Consumer.on_connection_error_after_connected


NEEDS = (Need("keep a worker alive when Redis goes away", Range("celery", "5.4", "6"), _find_clean_up),)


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
