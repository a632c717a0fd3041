"""Spares Redis the receipt for a job's message.

For each message that a worker fetches, Kombu writes a receipt to Redis and deletes it at the acknowledgement, so that
the message comes back an hour after a crash. That is half of the work of a worker's main process. The owner replaces
a job's lost message within seconds, so its receipt is written only when the worker wants to give the message back.
"""

from collections.abc import Callable, Mapping
from typing import Any

from kombu.transport import redis, virtual


class Receipts(redis.QoS):
    unwritten: dict[str, Any]
    is_replaceable: Callable[[Mapping[str, Any]], bool]

    @classmethod
    def take_over(cls, keeper: Any, is_replaceable: Callable[[Mapping[str, Any]], bool]) -> None:
        """In place, since the channel's poller and its hook for shutdown already hold the object."""
        keeper.__class__, keeper.unwritten, keeper.is_replaceable = cls, {}, is_replaceable

    def append(self, message: Any, delivery_tag: str) -> None:
        if self.is_replaceable(message.headers):
            self.unwritten[delivery_tag] = message
            virtual.QoS.append(self, message, delivery_tag)
        else:
            super().append(message, delivery_tag)

    def ack(self, delivery_tag: str) -> None:
        if self.unwritten.pop(delivery_tag, None):
            virtual.QoS.ack(self, delivery_tag)
        else:
            super().ack(delivery_tag)

    def reject(self, delivery_tag: str, requeue: bool = False) -> None:
        super().reject(delivery_tag, requeue)
        self.unwritten.pop(delivery_tag, None)

    def restore_unacked(self, client: Any = None) -> None:
        # Writing a receipt tidies the dict that Kombu is about to walk, and under gevent a task may end meanwhile.
        for tag in list(self.unwritten):
            self._write(tag)
        super().restore_unacked(client)

    def restore_by_tag(self, tag: str, client: Any = None, leftmost: bool = False) -> None:
        self._write(tag)
        super().restore_by_tag(tag, client, leftmost)

    def _write(self, tag: str) -> None:
        if message := self.unwritten.pop(tag, None):
            super().append(message, tag)


def spare(consumer: Any, is_replaceable: Callable[[Mapping[str, Any]], bool]) -> None:
    keeper = getattr(consumer.task_consumer.channel, "qos", None)
    if type(keeper) is redis.QoS:
        Receipts.take_over(keeper, is_replaceable)
