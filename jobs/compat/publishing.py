"""Kombu's producer."""

from contextlib import AbstractContextManager, nullcontext

from kombu import Producer, exceptions

from teei.jobs.compat.versions import Optimisation, Range

BATCHES = Optimisation("sending many messages in one round trip", Range("kombu", "5.7", "6"))


def batch(producer: Producer) -> AbstractContextManager[object]:
    """What the block publishes may be held back until it ends. After an error, any part of it may have arrived."""
    return producer.batch() if BATCHES.applies else nullcontext()


def broker_errors(producer: Producer) -> tuple[type[Exception], ...]:
    connection = producer.connection
    of_a_batch = getattr(exceptions, "BatchPublishError", exceptions.OperationalError)
    return (exceptions.OperationalError, of_a_batch, *connection.connection_errors, *connection.channel_errors)
