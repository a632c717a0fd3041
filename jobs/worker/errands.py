"""Ordinary functions that an async job hands back to the attempt's own thread, which has its connection."""

import logging
import socket
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from teei.jobs.compat import green

logger = logging.getLogger("jobs")


class Errand(green.RealFuture):
    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__()
        #: The context is that of the task which waits for it.
        self.work, self.context, self.is_awaited = work, copy_context(), True

    def cancel(self) -> bool:
        """One that has begun goes on to its end."""
        self.is_awaited = False
        return super().cancel()


class Errands(Executor):
    """They run one at a time, so no two share a transaction.

    asgiref's own executor would pass every BaseException to one task, and cannot wake a greenlet from a real thread.
    """

    def __init__(self) -> None:
        self._queue: deque[Errand] = deque()
        #: Those that a BaseException has cut short. Their tasks still wait.
        self.broken: deque[Errand] = deque()
        self._is_closed = False
        # A wait on a socket yields in a green pool, and ends at a signal.
        self._listener, self._waker = socket.socketpair()
        self._listener.setblocking(True)
        self._waker.setblocking(False)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        errand = Errand(partial(fn, *args, **kwargs))
        self._queue.append(errand)
        self.wake()
        if self._is_closed:
            errand.cancel()
        return errand

    def wake(self) -> None:
        with suppress(OSError):  # It is full of wake-ups already, or nobody listens any more.
            self._waker.send(b"!")

    def serve(self, until: Callable[[], bool]) -> None:
        while self._queue or not until():
            if self._queue:
                self._do(self._queue.popleft())
            else:
                self._listener.recv(4096)

    def close(self) -> None:
        self._is_closed = True
        while self._queue:
            self._queue.popleft().cancel()
        self._listener.close()
        self._waker.close()

    def _do(self, errand: Errand) -> None:
        if not errand.set_running_or_notify_cancel():
            return
        try:
            try:
                value = errand.work()
            except StopIteration as error:  # asyncio cannot carry it, and the task would wait for ever.
                raise RuntimeError("The function raised StopIteration.") from error
        except Exception as error:
            if not errand.is_awaited:
                logger.warning("A function raised after its async job had stopped waiting for it.", exc_info=error)
            errand.set_exception(error)
        except BaseException:
            self.broken.append(errand)
            raise
        else:
            errand.set_result(value)
