"""The `run` that a job receives."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, overload
from uuid import UUID, uuid5
from zoneinfo import ZoneInfo

from asgiref.sync import sync_to_async
from django.db.models import Manager, Model, QuerySet

from teei.jobs.api.flow import Flow
from teei.jobs.api.handle import Handle
from teei.jobs.effects import blame, fence, functions, keys, row_claims
from teei.jobs.effects.sweeps.options import SweepOptions
from teei.jobs.effects.sweeps.progress import Counts
from teei.jobs.effects.sweeps.rows import Rows
from teei.jobs.effects.sweeps.sweeper import Turn
from teei.jobs.worker.attempt import Attempt
from teei.jobs.worker.loop import Loop

M = TypeVar("M", bound=Model)
P = ParamSpec("P")


class Startable(Protocol[P]):
    """A job, or what its `using` gives."""

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle: ...


class Run:
    """One attempt's view of its run, and the ways it can take effect."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._claim = attempt.claim
        self._turn = Turn(attempt)

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self._claim.job}, attempt {self.attempt}>"

    @property
    def id(self) -> UUID:
        return self._claim.run_id

    @property
    def attempt(self) -> int:
        return self._claim.attempt

    @property
    def slot(self) -> datetime:
        """The nominal time, in the schedule's zone. An enqueued run's is when it was due, a child's its parent's."""
        return (self._claim.parents_slot or self._claim.slot).astimezone(ZoneInfo(self._claim.zone))

    @property
    def last_success(self) -> datetime | None:
        """The periodic task's last slot before this one that succeeded: the start of a window with no holes."""
        return self._attempt.last_success

    @property
    def remaining(self) -> float:
        """Seconds of budget left, to hand down as a timeout."""
        return self._attempt.remaining

    @property
    def stopping(self) -> bool:
        """Whether somebody has asked the run to stop. A loop of the job's own should then end."""
        return self._attempt.is_stopped

    def idempotency_key(self, *parts: keys.Key) -> str:
        """A string for an outside call: the same on every attempt of this run, and on no other run."""
        self._attempt.require_alone("run.idempotency_key")
        loop = self._attempt.loop_here
        return str(uuid5(self.id, keys.digest("call", ("", *parts), loop.tenant if loop else None)))

    def once(self, key: keys.Key, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> bool:
        """Commit the key and what `fn` writes together. False if the key was committed before."""
        self._attempt.require_own_thread("run.once", "run.aonce")
        with fence.transaction(self._claim, [keys.effect(key)], is_new=True) as fresh:
            if fresh:
                self._attempt.do_whole(lambda: functions.call(fn, *args, **kwargs))
        return bool(fresh)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """A transaction that commits only while this attempt holds the run. It does not deduplicate."""
        self._attempt.require_own_thread("run.atomic", "sync_to_async(a_function_with_that_block)")
        with self._attempt.transaction():
            yield

    @overload
    def sweep(
        self,
        queryset: QuerySet[M] | Manager[M],
        fn: Callable[[M], object],
        *,
        key: Callable[[M], keys.Key] | None = ...,
        name: str | None = ...,
        limit: int | None = ...,
        batch: None = ...,
        concurrency: int = ...,
        on_error: Literal["stop", "continue"] = ...,
    ) -> Counts: ...

    @overload
    def sweep(
        self,
        queryset: QuerySet[M] | Manager[M],
        fn: Callable[[list[M]], object],
        *,
        key: Callable[[M], keys.Key] | None = ...,
        name: str | None = ...,
        limit: int | None = ...,
        batch: int,
        concurrency: int = ...,
        on_error: Literal["stop", "continue"] = ...,
    ) -> Counts: ...

    def sweep(
        self,
        queryset: QuerySet[M] | Manager[M],
        fn: Callable[[Any], Any],
        *,
        key: Callable[[M], Any] | None = None,
        name: str | None = None,
        limit: int | None = None,
        batch: int | None = None,
        concurrency: int = 1,
        on_error: str = "stop",
    ) -> Counts:
        """Call `fn(row)`, or `fn(rows)` with `batch`, in fenced transactions: once per run, and once per `key(row)`.

        Returns the run's counts for this sweep: done, already_done, failed and left_over. When the budget is spent it
        raises a `BaseException` instead; the job later starts again from its top, and the sweep from where it stopped.
        """
        self._attempt.require_own_thread("run.sweep")
        rows = Rows(queryset, "run.sweep")
        options = SweepOptions(self._claim.job, rows, fn, key, name or "", limit, batch, concurrency, on_error)
        with blame.ours():
            return self._turn.sweep(options)

    def claim(self, queryset: QuerySet[M] | Manager[M], *, limit: int) -> list[M]:
        """Lease the first rows that no attempt holds, in the queryset's own order, until this attempt ends."""
        self._attempt.require_own_thread("run.claim")
        with blame.ours():
            return row_claims.claim_rows(self._claim, Rows(queryset, "run.claim"), limit)

    def degrade(self, reason: str) -> None:
        """Go on, but end with a degraded outcome."""
        self._attempt.degrade(str(reason))

    def progress(self, done: float, total: float | None = None, text: str = "") -> None:
        """Say how far it has come. Call it as often as you like: it is stored twice a second at most."""
        self._attempt.reports.report(done, total, text, may_query=not self._attempt.loop_here)

    # A flow. After a wait the job starts again from its top, and these give what they gave before.

    @cached_property
    def _flow(self) -> Flow:
        self._attempt.require_alone("a step, a child or a sleep")
        # An async job's two threads may both come here first.
        return vars(self).setdefault("_flow", Flow(self._attempt, self._turn))

    def step(self, name: keys.Key, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Commit what `fn` writes and its result together, once in this run. Returns that as read back from JSON."""
        self._attempt.require_own_thread("run.step", "run.astep")
        return self._flow.step(name, fn, args, kwargs)

    def call(self, name: keys.Key, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """A step for slow outside work: no transaction is open, and a crash before its result is stored repeats it."""
        self._attempt.require_own_thread("run.call", "run.acall")
        return self._flow.call(name, fn, args, kwargs)

    def start(self, a_job: Startable[P], /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        """Start a child, once for this run, job and arguments; or once for the name in `a_job.using(name=...)`."""
        self._attempt.require_own_thread("run.start")
        return self._flow.start(a_job, args, kwargs)

    def wait(self, handles: Iterable[Handle], on_error: Literal["raise", "continue"] = "raise") -> list[Any]:
        """The results of these children, once all have ended. Until then the run holds no worker.

        If one ended badly it raises `ChildFailed`. With "continue", that one's result is None and the run is degraded.
        """
        self._attempt.require_own_thread("run.wait")
        return self._flow.wait(handles, on_error)

    def spread(
        self,
        a_job: Startable[...],
        queryset: QuerySet[M] | Manager[M],
        /,
        *args: Any,
        size: int = 1000,
        on_error: Literal["raise", "continue"] = "raise",
    ) -> list[Any]:
        """Start `a_job(run, [first, last], *args)` for each range of `size` primary keys, chosen once, and `wait`."""
        self._attempt.require_own_thread("run.spread")
        return self._flow.spread(a_job, queryset, args, size, on_error)

    def sleep(self, name: keys.Key, until: datetime | timedelta | float) -> None:
        """Hold no worker until that time, or for that long from when the run first came here."""
        self._attempt.require_own_thread("run.sleep")
        self._flow.sleep(name, until)

    # An async job. These are no `async def`, so that one which is never awaited is noticed.

    def aonce(
        self, key: keys.Key, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, bool]:
        """`once`, for an async job. `fn` is an ordinary function, and runs whole in the attempt's thread."""
        return self._loop("once").owe("run.aonce", lambda: sync_to_async(self.once)(key, fn, *args, **kwargs))

    def astep(
        self, name: keys.Key, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, Any]:
        """`step`, for an async job. `fn` is an ordinary function, and runs whole in the attempt's thread."""
        return self._loop("step").owe("run.astep", lambda: sync_to_async(self.step)(name, fn, *args, **kwargs))

    def acall(
        self, name: keys.Key, fn: Callable[P, Awaitable[object]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, Any]:
        """`call`, for an async job and an async `fn`. Several may be in flight at once."""
        loop = self._loop("call")
        return loop.owe("run.acall", partial(self._flow.acall, loop, name, fn, args, kwargs))

    def _loop(self, verb: str) -> Loop:
        if loop := self._attempt.loop_here:
            return loop
        raise TypeError(f"run.a{verb} is for the code of an `async def` job. In an ordinary function, use run.{verb}.")
