"""Renews the leases of this process's attempts from a thread, which dies or freezes along with them.

It is a thread of the operating system under gevent and eventlet too, so a task that does not yield keeps its lease.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from teei.jobs import db
from teei.jobs.compat import green
from teei.jobs.db import own
from teei.jobs.db.outage import Outage
from teei.jobs.worker import process

RENEWALS_PER_LEASE = 4
#: However long the lease, since a renewal is also how an attempt learns that it was cancelled.
AT_LEAST_EVERY = 2.5
LOOK_EVERY = 0.1
RETRY_AFTER = 0.5
#: While its worker's session is in doubt, an attempt answers for itself, several times within a challenge.
ANSWER_EVERY = 0.2


@dataclass(eq=False)
class Pulse:
    #: Returns whether to go on.
    renew: Callable[[], bool]
    every: float
    due: float
    tried_at: float

    @property
    def is_due(self) -> bool:
        now = time.monotonic()
        return now >= self.due or (now >= self.tried_at + ANSWER_EVERY and process.may_be_challenged())


class Heartbeat:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._pulses: set[Pulse] = set()
        self._lock = green.real_lock()
        self._beating = False
        self._outage = Outage("renew a lease")

    @contextmanager
    def keeping(self, renew: Callable[[], bool], lease: float) -> Iterator[None]:
        """A short attempt ends before its first renewal, and costs no query."""
        every = min(lease / RENEWALS_PER_LEASE, AT_LEAST_EVERY)
        pulse = Pulse(renew, every, time.monotonic() + every, time.monotonic())
        with self._lock:
            self._pulses.add(pulse)
            if not self._beating:
                green.start_real_thread(self._beat, "teei-heartbeat")
                self._beating = True
        try:
            yield
        finally:
            self._pulses.discard(pulse)

    def _beat(self) -> None:
        own.take()
        was_busy = False
        while (pulses := self._wait()) is not None:
            if was_busy and not pulses:
                db.disconnect()
            was_busy = bool(pulses)
            for pulse in pulses:
                if pulse.is_due:
                    self._renew(pulse)
        db.disconnect()

    def _wait(self) -> list[Pulse] | None:
        """None when the thread is to end. In a green pool it stays, as each new one would leak an event loop."""
        time.sleep(LOOK_EVERY)
        with self._lock:
            pulses = list(self._pulses)
            self._beating = bool(pulses) or green.is_on()
            return pulses if self._beating else None

    def _renew(self, pulse: Pulse) -> None:
        pulse.tried_at = time.monotonic()
        try:
            if not pulse.renew():
                self._pulses.discard(pulse)
        except Exception as error:
            self._outage.failed(error, expected=isinstance(error, db.OUTAGE))
            db.disconnect()
            pulse.due = time.monotonic() + min(RETRY_AFTER, pulse.every)
        else:
            self._outage.ended()
            pulse.due = time.monotonic() + pulse.every


heartbeat = Heartbeat()
