"""Keeps a worker alive when Redis goes away, or RabbitMQ loses patience, while it has a message in hand.

Kombu starts to close a Redis channel by finishing its pending read. If that read fails, the channel stays open,
yet Celery detaches its transport. Whatever touches the channel next (a second close, an acknowledgement) raises an
AttributeError, which Celery takes for unrecoverable. The failed read is no longer pending, so closing again works.

Kombu also closes a silent socket before it takes it off the event loop. If a child was forked meanwhile, its copy keeps
the socket in epoll, readable for ever. The next socket gets the same number, and a read of it blocks the whole loop.

RabbitMQ closes the channel of a message that has waited `consumer_timeout` for its acknowledgement, and Celery takes
that for unrecoverable too. Told that the connection is lost, it connects again and lets its running tasks go on.
"""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from amqp.exceptions import PreconditionFailed, RecoverableConnectionError, ResourceLocked

from teei.jobs.compat import rabbitmq
from teei.jobs.compat.versions import Need, Range

logger = logging.getLogger("jobs")

#: Where a worker is seen to end. The mend is harmless elsewhere, and so is always made.
AFFECTED = Range("celery", "5.7")


def _find_clean_up() -> object:
    from celery.worker.consumer import Consumer  # A web process has no other use for it.

    return Consumer.on_connection_error_after_connected


NEEDS = (Need("keep a worker alive when Redis goes away", Range("celery", "5.4", "6"), _find_clean_up),)


def protect(consumer: Any) -> None:
    if rabbitmq.serves(consumer.connection):
        _outlive_rabbitmq(consumer)
    else:
        _outlive_redis(consumer)
        _with_each_connection(consumer, partial(_unwatch_before_closing, consumer.hub))


def _with_each_connection(consumer: Any, mend: Callable[[Any], None]) -> None:
    connect = consumer.connect

    def connect_and_mend() -> Any:
        connection = connect()
        mend(connection)
        return connection

    consumer.connect = connect_and_mend
    mend(consumer.connection)


def _outlive_redis(consumer: Any) -> None:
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


def _unwatch_before_closing(hub: Any, connection: Any) -> None:
    if not hub or connection.transport.driver_type != "redis":
        return
    poller = connection.transport.cycle
    register = poller._register

    def disconnect(raw: Any, *args: Any, **kwargs: Any) -> None:
        if raw._sock and raw.pid == os.getpid():  # A child shares its parent's epoll.
            hub.remove(raw._sock)
        type(raw).disconnect(raw, *args, **kwargs)

    def watch(channel: Any, client: Any, command: str) -> None:
        client.connection.disconnect = partial(disconnect, client.connection)
        register(channel, client, command)

    poller._register = watch


def _outlive_rabbitmq(consumer: Any) -> None:
    """Celery's `broker_channel_error_retry` would also hide a queue that cannot be declared, in an endless loop."""

    def watch(connection: Any) -> None:
        raw = connection.connection
        raw.on_inbound_frame = partial(_read, raw.on_inbound_frame)

    _with_each_connection(consumer, watch)


def _read(handle: Callable[[Any], Any], frame: Any) -> Any:
    try:
        return handle(frame)
    except ResourceLocked as error:  # Its control queue still belongs to the connection that it has just lost.
        raise RecoverableConnectionError(str(error)) from error
    except PreconditionFailed as error:
        if "timed out" not in str(error):
            raise
        logger.warning(
            "RabbitMQ took back this worker's messages, since one outlasted its consumer_timeout. Runs go on, but any "
            "other task with acks_late that is running here will run twice. Raise consumer_timeout."
        )
        raise RecoverableConnectionError(str(error)) from error
