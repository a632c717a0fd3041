"""gevent and eventlet, under which a thread is a greenlet, and gets no turn while a task does not yield."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any


def _gevent() -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["gevent"] if monkey and monkey.is_module_patched("threading") else None


def _eventlet() -> Any:
    patcher = sys.modules.get("eventlet.patcher")
    return sys.modules["eventlet"] if patcher and patcher.is_monkey_patched("thread") else None


def is_on() -> bool:
    return bool(_gevent() or _eventlet())


def has_unshareable_locks() -> bool:
    """One of eventlet's never wakes a waiter in another real thread. asgiref and logging both use locks."""
    return bool(_eventlet())


def _original(name: str) -> Any:
    if gevent := _gevent():
        return gevent.monkey.get_original("_thread", name)
    return getattr(_eventlet().patcher.original("_thread"), name)


def real_lock() -> threading.Lock:
    """A greenlet must not yield while it holds this."""
    return _original("allocate_lock")() if is_on() else threading.Lock()


class RealFuture(Future[Any]):
    """One that real threads may share, provided that none waits for it."""

    def __init__(self) -> None:
        super().__init__()
        if is_on():
            self._condition = threading.Condition(real_lock())


@contextmanager
def own_hub() -> Iterator[None]:
    """Around all that a real thread does. The hub that it gets at its first wait would outlive it, with its files."""
    try:
        yield
    finally:
        if gevent := _gevent():
            hub = gevent.get_hub()
            loop = hub.loop
            hub.destroy(destroy_loop=False)
            _end_greenlet(hub)  # While its loop exists: a switch into a destroyed one can crash the process.
            loop.destroy()


def _end_greenlet(hub: Any) -> None:
    """`destroy` leaves it suspended, where it keeps all the thread's locals out of the collector's reach."""
    with suppress(_gevent().exceptions.LoopExit):
        hub.throw()


def let_greenlets_wake(loop: asyncio.AbstractEventLoop) -> None:
    """Call it in the loop. Its executor's threads are greenlets of its own real thread.

    Recent versions of asyncio take them for the loop itself, and so hand it their results without waking it.
    """
    if not (gevent := _gevent()):
        return
    host, call_soon = gevent.getcurrent(), loop.call_soon

    def call_soon_from_anywhere(*args: Any, **kwargs: Any) -> asyncio.Handle:
        return (call_soon if gevent.getcurrent() is host else loop.call_soon_threadsafe)(*args, **kwargs)

    vars(loop)["call_soon"] = call_soon_from_anywhere


def start_real_thread(work: Callable[[], None], name: str) -> None:
    """One that the operating system schedules, and that does not keep the process from exiting."""
    if is_on():
        _original("start_new_thread")(work, ())
    else:
        threading.Thread(target=work, name=name, daemon=True).start()


def thrower(error: Callable[[], BaseException | None]) -> Callable[[], None] | None:
    """A function by which any thread has this greenlet raise `error()`, if that is one, when it next waits."""
    if not (gevent := _gevent()):
        return None
    greenlet, loop = gevent.getcurrent(), gevent.get_hub().loop

    def throw() -> None:
        if raised := error():
            greenlet.throw(raised)

    return lambda: loop.run_callback_threadsafe(throw)
