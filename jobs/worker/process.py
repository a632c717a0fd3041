"""The process around an attempt: its name, its hard stop, and whether it has been asked to shut down."""

import mmap
import os
import signal
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from billiard import current_process

# Shared across fork, so that the children of a worker see what only their parent is told.
_stopping = mmap.mmap(-1, 1)
_session_until = mmap.mmap(-1, 8)


def name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def announce_stop() -> None:
    _stopping[0] = 1


def is_stopping() -> bool:
    return bool(_stopping[0])


def confirm_session(seconds: float) -> None:
    """The main process says that its sign of life can be counted on for that long."""
    struct.pack_into("d", _session_until, 0, time.monotonic() + seconds)


def may_be_challenged() -> bool:
    """Whether the main process has stopped saying so: it is dead or frozen, or its session has gone."""
    return 0 < struct.unpack("d", _session_until)[0] < time.monotonic()


def is_live_child(pid: int, *, even_frozen: bool) -> bool:
    """Without collecting it if it is dead, which is the pool's business. False where that cannot be told."""
    try:
        changes = os.WEXITED if even_frozen else os.WEXITED | os.WSTOPPED
        return os.waitid(os.P_PID, pid, changes | os.WNOHANG | os.WNOWAIT) is None
    except (OSError, OverflowError, AttributeError):  # The pid is a greenlet's id, or this is macOS before 3.13.
        return False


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


@contextmanager
def undisturbed() -> Iterator[None]:
    """Put SIGTERM off until the block ends. In the middle of a claim or an outcome, it would cost the attempt."""
    if threading.current_thread() is not threading.main_thread() or not _is_pool_child():
        yield
        return
    postponed = []
    previous = signal.signal(signal.SIGTERM, lambda *_: postponed.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
        if postponed:
            signal.raise_signal(signal.SIGTERM)


def _is_pool_child() -> bool:
    """To a worker's main process SIGTERM means "finish first". Only its children exit on the spot."""
    return current_process().name != "MainProcess"
