"""A producer that knows whether RabbitMQ has each message, and never waits long to learn that.

Left alone, py-amqp writes a message and hopes, and waits for ever on a broker that is frozen or short of memory.
"""

import time
from contextlib import suppress
from typing import Any

import kombu
from amqp.exceptions import AccessRefused, ChannelError, FrameSyntaxError, MessageNacked
from kombu.exceptions import OperationalError

OPTIONS = {"confirm_publish": True}
#: A confirm waits for a disk, and on a quorum queue for other nodes. A worker that waited 8 s would pass for dead.
TIMEOUT = 3.0
#: For how long a queue that confirms nothing is not tried, so that it does not hold up the others.
SHUN_FOR = 30.0

BLOCKED = "RabbitMQ is short of memory or disk space, and has blocked its publishers."


class Stalled(OperationalError):
    """Keep the producer, which knows what to wait for. Each new one would leave another message in doubt."""


class Refused(Exception):
    """About one message or queue. The broker is well."""


def serves(connection: kombu.Connection) -> bool:
    return connection.transport.driver_name == "py-amqp"


class Producer(kombu.Producer):
    def __init__(self, connection: Any) -> None:
        connection.transport_options.update(OPTIONS)
        super().__init__(connection, auto_declare=False)
        self._is_blocked = self._was_returned = False
        self._may_mark = True
        self._shunned_until: dict[str, float] = {}
        #: After this, an answer may still come, and would be taken for the next message's.
        self._failure: Exception | None = None

    def connect(self) -> None:
        if self.connection.connected:
            self._catch_up()
        if self._is_blocked:
            raise Stalled(BLOCKED)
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

    def publish(self, body: Any, **options: Any) -> None:  # type: ignore[override]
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

    def keeps(self, mark: str) -> bool:
        """The mark is an exchange. Either way the broker has to answer, which a frozen one does not."""
        if not self._may_mark:
            self.channel.basic_qos(0, 0, False)
            return True
        for passive in (True, False):
            try:
                self.channel.exchange_declare(mark, "direct", passive=passive, durable=True, auto_delete=False)
                return passive
            except ChannelError as error:
                self._may_mark = not isinstance(error, AccessRefused)
                self._confirm_again()
        return True

    def _is_delivered(self, body: Any, options: dict[str, Any]) -> bool:
        if self._failure:  # Celery swallows it when it publishes an event.
            raise self._failure
        route = options["routing_key"]
        if time.monotonic() < self._shunned_until.get(route, 0):
            raise Refused(f"RabbitMQ confirms no message for {route!r}. A quorum queue needs most of its nodes.")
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
            if isinstance(error, TimeoutError) and self._answers():
                self._shunned_until[route] = time.monotonic() + SHUN_FOR
                raise Stalled(f"RabbitMQ did not confirm a message for {route!r}.") from error
            raise
        return not self._was_returned

    def _answers(self) -> bool:
        """Only for a connection that is about to be replaced."""
        try:
            self.connection.connection.sock.settimeout(TIMEOUT / 3)
            self.connection.channel()
        except self.connection.connection_errors:
            return False
        return True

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
        self._is_blocked, self._failure = True, Stalled(BLOCKED)
        raise self._failure

    def _note_unblock(self) -> None:
        self._is_blocked = False

    def _note_return(self, *_: Any) -> None:
        self._was_returned = True
