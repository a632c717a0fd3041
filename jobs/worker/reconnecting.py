"""Keeps a worker alive when Redis goes away while it has a message in hand."""

import logging
from typing import Any

logger = logging.getLogger("jobs")


def protect(consumer: Any) -> None:
    """Celery 5.7 closes a broken connection twice, and an AttributeError from the second time ends the worker.

    The first close fails before it has closed the channel, and detaches the transport all the same. The second then
    tries to put unacknowledged messages back through that transport. Redis is gone, so none could have been put back.
    """
    clean_up = consumer.on_connection_error_after_connected

    def clean_up_and_carry_on(error: Exception) -> None:
        try:
            clean_up(error)
        except AttributeError:
            logger.debug("Celery could not close its broken connection to the broker.", exc_info=True)

    consumer.on_connection_error_after_connected = clean_up_and_carry_on
