"""An async job's event loop. It has a thread to itself, while the attempt's own does the job's errands.

What ends an attempt (a wait, a stop, the fence, a signal) is raised in the attempt's thread, and never enters the loop,
where `gather` could swallow it or a TaskGroup wrap it. We cancel the job's task, and raise it once that has ended.
"""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from teei.jobs.compat import green, surroundings
from teei.jobs.compat.tasks import this_app
from teei.jobs.db import tenants
from teei.jobs.errors import Fenced, OutOfBudget, Waiting
from teei.jobs.worker.errands import Errands
from teei.jobs.worker.task_errors import as_a_jobs

logger = logging.getLogger("jobs")

T = TypeVar("T")

#: The longest that a glance holds up the loop, in seconds.
GLANCE = 0.1

_thread = threading.local()
_in_a_call: ContextVar["Loop | None"] = ContextVar("teei_in_a_call", default=None)


class Loop:
    """Made in the attempt's thread."""

    def __init__(self, job: str, time_left: float | None) -> None:
        if green.has_unshareable_locks():
            raise ImproperlyConfigured(
                f"{job} is async, and an event loop cannot run safely beside eventlet. Route it to a worker whose pool "
                "is prefork, solo, threads or gevent."
            )
        self._job, self._time_left, self.tenant = job, time_left, tenants.scope()
        self._app, self._celery_task, self._context = this_app(), surroundings.running_task(), copy_context()
        self._likenesses = [
            surroundings.likeness(each)
            for each in connections.all(initialized_only=True)
            if surroundings.moves_search_path(each)
        ]
        self._errands = Errands()
        self._task: asyncio.Task[Any] | None = None
        self._value: Any = None
        self._error: BaseException | None = None
        self._ending: BaseException | None = None
        self._is_over = self._was_cancelled = False
        self._calls = 0
        self._owed: dict[Coroutine[Any, Any, Any], str] = {}
        self._glancing = green.real_lock()

    # In the attempt's thread

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        try:
            green.start_real_thread(partial(Context().run, self._host, coroutine), "teei-loop")
            self._serve()
        except BaseException as escaped:  # The loop is left to end by itself.
            self.end(escaped)
            raise
        finally:
            self._errands.close()
        try:
            if error := self._ending or (self._error and as_a_jobs(self._error)):
                raise error
            return self._value
        finally:
            error = self._ending = self._error = self._task = None  # Each would keep the job's frames in a cycle.

    def _serve(self) -> None:
        while True:
            try:
                return self._errands.serve(until=lambda: self._is_over)
            except BaseException as error:
                # Code that blocks its loop cannot be cancelled, and must not defy a second Ctrl-C or SIGTERM.
                if type(error) is type(self._ending) and type(error) in (KeyboardInterrupt, SystemExit):
                    raise
                self.end(error)

    # In any thread

    def end(self, error: BaseException) -> None:
        if self._ending is None or (_is_gentle(self._ending) and not _is_gentle(error)):
            self._ending = error
        if task := self._task:
            with suppress(RuntimeError):  # The loop has closed.
                task.get_loop().call_soon_threadsafe(self._wind_up, isinstance(error, KeyboardInterrupt))

    @property
    def is_here(self) -> bool:
        """Whether this is the loop's thread or one of `asyncio.to_thread`. Neither has the attempt's connection."""
        return getattr(_thread, "loop", None) is self

    def owe(self, what: str, work: Callable[[], Awaitable[T]]) -> Coroutine[Any, Any, T]:
        """A coroutine that the job may not leave unfinished."""

        async def owed() -> T:
            try:
                return await work()
            finally:
                self._owed.pop(coroutine, None)

        coroutine = owed()
        self._owed[coroutine] = what
        return coroutine

    def glance(self, look: Callable[[], object]) -> None:
        """Have the attempt's thread call it. That may be busy, even waiting for this loop, so the wait is short."""
        if self._glancing.acquire(blocking=False):
            future = self._errands.submit(Context.run, self._context.copy(), look)
            future.add_done_callback(lambda _: self._glancing.release())
            if self._glancing.acquire(timeout=GLANCE):
                self._glancing.release()
                future.result()

    # In the loop's thread

    @contextmanager
    def in_a_call(self) -> Iterator[None]:
        """Outside work, which gets to finish before the run waits, stops or goes on in a new attempt."""
        token = _in_a_call.set(self)
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            _in_a_call.reset(token)
            if self._ending:
                asyncio.get_running_loop().call_soon(self._wind_up)

    def _host(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        try:
            with green.own_hub(), surroundings.as_running(*self._celery_task):
                self._mark()
                self._app.set_current()
                surroundings.adopt(self._context)
                self._value = asyncio.run(self._main(coroutine))
        except BaseException as error:
            self._error = error
        finally:
            self._close(coroutine)

    def _close(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        try:
            for each in (coroutine, *self._owed):  # Python would warn of those that never began.
                each.close()
            self._owed.clear()
        finally:
            self._is_over = True
            self._errands.wake()

    def _mark(self) -> None:
        _thread.loop = self

    async def _main(self, coroutine: Coroutine[Any, Any, T]) -> T:
        self._task = asyncio.current_task()
        green.let_greenlets_wake(asyncio.get_running_loop())
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(initializer=self._mark))
        surroundings.send_sync_calls_to(self._errands)
        for likeness in self._likenesses:  # So that `connection.tenant` reads the same here.
            connections[likeness.alias] = likeness
        if self._time_left is not None:  # Not every pool can kill it.
            asyncio.get_running_loop().call_later(self._time_left, self.end, Fenced())
        self._wind_up()
        await sync_to_async(int)()  # Until the attempt's thread is serving, a signal would take it away for good.
        value = await coroutine
        if not self._ending:
            await self._require_finished()
        return value

    def _wind_up(self, again: bool = False) -> None:
        if not (self._ending and self._task):
            return
        broken = self._errands.broken
        may_finish = self._calls and not any(errand.context.get(_in_a_call) is self for errand in broken.copy())
        if _is_gentle(self._ending) and may_finish and not self._was_cancelled:
            return
        if again or not self._was_cancelled:  # Another would break off its `finally` blocks.
            self._was_cancelled = True
            self._task.cancel()
        while broken:
            broken.popleft().set_exception(asyncio.CancelledError())

    async def _require_finished(self) -> None:
        if cancelled := [task for task in asyncio.all_tasks() if task.cancelling() and task is not self._task]:
            await asyncio.wait(cancelled)
        for coroutine, what in list(self._owed.items()):
            if inspect.getcoroutinestate(coroutine) != inspect.CORO_CLOSED:
                raise RuntimeError(
                    f"{self._job} returned before its {what}(...) had finished. Await that, or the task that it is in."
                )
        if left := asyncio.all_tasks() - {self._task}:
            names = ", ".join(sorted({getattr(task.get_coro(), "__qualname__", "a task") for task in left}))
            logger.warning("%s returned without awaiting its tasks, which are now cancelled: %s.", self._job, names)


def _is_gentle(ending: BaseException) -> bool:
    return isinstance(ending, Waiting | OutOfBudget)
