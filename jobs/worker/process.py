"""The process around an attempt: its name, its hard stop, and whether it has been asked to shut down."""

import mmap
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

# Shared across fork, so that the children of a worker see what only their parent is told.
_stopping = mmap.mmap(-1, 1)


def name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def announce_stop() -> None:
    _stopping[0] = 1


def is_stopping() -> bool:
    return bool(_stopping[0])


@contextmanager
def killed_after(seconds: float) -> Iterator[None]:
    """Have the kernel end this process. That needs no broker, no parent, and no help from the interpreter."""
    previous = signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
