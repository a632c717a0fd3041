"""Stops the code of an attempt whose run was cancelled. The fence stops only what it writes through `run`."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import psycopg
from django.db import connections
from psycopg.pq import TransactionStatus

from teei.jobs.compat import green
from teei.jobs.errors import AttemptLost, Fenced
from teei.jobs.ledger.claim import Claim

logger = logging.getLogger("jobs")

#: Neither Celery nor billiard uses it, and a process with no handler ignores it.
SIGNAL = signal.SIGURG
#: How long code has to clean up, before it is taken to have swallowed the interruption.
AGAIN_AFTER = 5.0


class Cancelled(Fenced, KeyboardInterrupt):
    """As on Ctrl-C, psycopg cancels the statement that it is waiting for."""


class Interruption:
    #: That of the attempt which has the main thread to itself.
    _in_main_thread: "Interruption | None" = None
    _is_listening = False

    def __init__(self, claim: Claim, *, is_plain: bool) -> None:
        self._claim = claim
        self._send: Callable[[], None] | None = None
        self._is_open = False
        self._is_due = False
        self._again_at = 0.0
        # An Exception reaches a plain task's on_failure and after_return, which may have a lock to free.
        self._is_gentle = is_plain

    def allow_in(self, work: Callable[[], None], *, has_the_process: bool) -> None:
        """Call `work`. Nothing is raised outside it, so the ledger's own calls are never cut short."""
        outer = Interruption._in_main_thread
        if has_the_process and threading.current_thread() is threading.main_thread():
            if not Interruption._is_listening:
                signal.signal(SIGNAL, Interruption._on_signal)
                Interruption._is_listening = True
            Interruption._in_main_thread, self._send = self, partial(signal.pthread_kill, threading.get_ident(), SIGNAL)
        else:
            self._send = green.thrower(self._error)
        try:
            try:
                self._is_open = True
                work()
            finally:
                self._is_open = False
        except Cancelled as error:  # Celery would take a KeyboardInterrupt for the end of the worker.
            if error.args != (self._claim,):
                raise
        finally:
            self._is_open, Interruption._in_main_thread = False, outer

    @contextmanager
    def failing_that(self, end: Callable[[BaseException], None]) -> Iterator[None]:
        """Where the pool has no way to interrupt, an event loop has."""
        pools = self._send
        self._send = pools or (lambda: end(Cancelled(self._claim)))
        try:
            yield
        finally:
            self._send = pools

    def request(self) -> None:
        """From the heartbeat's thread, for as long as the attempt goes on."""
        if not self._is_open or time.monotonic() < self._again_at:
            return
        if not self._again_at:
            fate = "is being interrupted" if self._send else "cannot be interrupted here, and runs on"
            logger.warning("Run %s of %s was cancelled. Its code %s.", self._claim.run_id, self._claim.job, fate)
        self._again_at, self._is_due = time.monotonic() + AGAIN_AFTER, True
        if self._send:
            self._send()

    def _error(self) -> BaseException | None:
        """Asked in the attempt's own thread, which may by now be doing something else."""
        if not (self._is_open and self._is_due):
            return None
        is_gentle, self._is_gentle, self._is_due = self._is_gentle, False, False
        return AttemptLost(f"Run {self._claim.run_id} was cancelled.") if is_gentle else Cancelled(self._claim)

    @staticmethod
    def _on_signal(*_: object) -> None:
        if error := Interruption._in_main_thread and Interruption._in_main_thread._error():
            if not isinstance(error, Cancelled):
                _abandon_statements()
            raise error


def _abandon_statements() -> None:
    """After an ordinary error psycopg would let a statement run on and commit, and its connection would be useless."""
    for connection in connections.all(initialized_only=True):
        raw = connection.connection
        if isinstance(raw, psycopg.Connection) and raw.pgconn.transaction_status == TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                raw.cancel()
            connection.close()
