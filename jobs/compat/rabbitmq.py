"""A producer that knows whether RabbitMQ has each message, and never waits long to learn that.

Left alone, py-amqp writes a message and hopes, and waits for ever on a broker that is frozen or short of memory.
"""

from contextlib import suppress
from typing import Any

import kombu
from amqp.exceptions import ChannelError, FrameSyntaxError, MessageNacked
from kombu.exceptions import OperationalError

OPTIONS = {"confirm_publish": True}
#: A confirm waits for a disk, and on a quorum queue for other nodes. A worker that waited 8 s would pass for dead.
TIMEOUT = 3.0


class Blocked(OperationalError):
    """Keep the connection. Only it is told when the alarm ends, and each new one would leave a message in doubt."""

    def __init__(self) -> None:
        super().__init__("RabbitMQ is short of memory or disk space, and has blocked its publishers.")


class Refused(Exception):
    """About one message or queue. The broker is well."""


def serves(connection: kombu.Connection) -> bool:
    return connection.transport.driver_name == "py-amqp"


class Producer(kombu.Producer):
    def __init__(self, connection: kombu.Connection) -> None:
        connection.transport_options.update(OPTIONS)
        super().__init__(connection, auto_declare=False)
        self._is_blocked = self._was_returned = False
        #: After this, an answer may still come, and would be taken for the next message's.
        self._failure: Exception | None = None

    def connect(self) -> None:
        if self.connection.connected:
            self._catch_up()
        if self._is_blocked:
            raise Blocked
        if self._failure:
            self.connection.collect()
        if not self.connection.connected:
            self.connection.ensure_connection(max_retries=max(len(self.connection.alt) - 1, 0))  # Each node, once.
            raw = self.connection.connection
            raw.sock.settimeout(TIMEOUT)  # Unlike the option `read_timeout`, this holds under gevent too.
            raw.on_blocked, raw.on_unblocked = self._note_block, self._note_unblock
            self.revive(self.connection.channel())
            self.channel.events["basic_return"].add(self._note_return)
            self._failure = None

    def publish(self, body: Any, **options: Any) -> None:
        # A named exchange may have no listener, and rightly so. A queue that we have declared must be there.
        options["mandatory"] = not options.get("exchange")
        if not self._is_delivered(body, options):
            self.connection.declared_entities.clear()  # It has been deleted since.
            if not self._is_delivered(body, options):
                raise Refused(f"RabbitMQ has no queue called {options['routing_key']!r}.")

    def depth(self, queue: str) -> int:
        try:
            return self.channel.queue_declare(queue, passive=True).message_count
        except ChannelError:
            self._confirm_again()
            return 0

    def ping(self) -> None:
        """An open socket says nothing of a frozen broker. This asks for an answer, and changes nothing."""
        self.channel.basic_qos(0, 0, False)

    def _is_delivered(self, body: Any, options: dict[str, Any]) -> bool:
        if self._failure:  # Celery swallows it when it publishes an event.
            raise self._failure
        self._was_returned = False
        try:
            super().publish(body, **options)
        except MessageNacked:
            raise Refused("RabbitMQ rejected the message. Its queue may be full.") from None
        except (ChannelError, FrameSyntaxError) as error:  # The second is for a header that AMQP cannot carry.
            self._confirm_again()
            raise Refused(str(error).strip()) from error
        except self.connection.connection_errors as error:
            self._failure = error
            raise
        return not self._was_returned

    def _confirm_again(self) -> None:
        """An error closes the channel. py-amqp opens it again, but older releases forget to ask for confirms."""
        self.channel.confirm_select()

    def _catch_up(self) -> None:
        """Nobody reads an idle connection, so a restart or an alarm since its last use would cost a message."""
        try:
            with suppress(TimeoutError):
                while True:
                    self.connection.drain_events(timeout=0)
        except self.connection.connection_errors + self.connection.channel_errors as error:
            self._failure, self._is_blocked = error, False

    def _note_block(self, _reason: str) -> None:
        self._is_blocked, self._failure = True, Blocked()
        raise self._failure

    def _note_unblock(self) -> None:
        self._is_blocked = False

    def _note_return(self, *_: Any) -> None:
        self._was_returned = True
