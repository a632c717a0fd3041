"""The `run` that a job receives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, ParamSpec, TypeVar, overload
from uuid import UUID, uuid5
from zoneinfo import ZoneInfo

from django.db.models import Manager, Model, QuerySet

from teei.jobs import models
from teei.jobs.effects import blame, functions, keys, row_claims
from teei.jobs.effects.sweeps.options import SweepOptions
from teei.jobs.effects.sweeps.progress import Counts
from teei.jobs.effects.sweeps.rows import Rows
from teei.jobs.effects.sweeps.sweeper import Turn
from teei.jobs.worker.attempt import Attempt

M = TypeVar("M", bound=Model)
P = ParamSpec("P")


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
        """The nominal time, in the schedule's zone. For an enqueued run, the time it was due."""
        return self._claim.slot.astimezone(ZoneInfo(self._claim.zone))

    @cached_property
    def last_success(self) -> datetime | None:
        """The periodic task's last slot before this one that succeeded: the start of a window with no holes."""
        claim = self._claim
        if claim.cursor_id is None:
            return None
        marker = models.RunSummary.objects.filter(subject=models.RunSummary.of_cursor(claim.cursor_id))
        slot = marker.values_list("last_success_slot", flat=True).first()
        if slot and slot >= claim.slot:  # A backfill, or the retry of an old slot.
            scheduled = models.Run.objects.filter(cursor=claim.cursor_id, origin=models.Origin.SCHEDULE)
            earlier = scheduled.filter(outcome=models.RunOutcome.SUCCEEDED, slot__lt=claim.slot)
            slot = earlier.order_by("slot").values_list("slot", flat=True).last()
        return slot.astimezone(ZoneInfo(claim.zone)) if slot else None

    @property
    def remaining(self) -> float:
        """Seconds of budget left, to hand down as a timeout."""
        return self._attempt.remaining

    def idempotency_key(self, *parts: keys.Key) -> str:
        """A string for an outside call: the same on every attempt of this run, and on no other run."""
        return str(uuid5(self.id, keys.digest("call", ("", *parts))))

    def once(self, key: keys.Key, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> bool:
        """Commit the key and what `fn` writes together. False if the key was committed before."""
        with self._attempt.transaction([keys.effect(key)]) as fresh:
            if fresh:
                functions.call(fn, *args, **kwargs)
        return bool(fresh)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """A transaction that commits only while this attempt holds the run. It does not deduplicate."""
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
        rows = Rows(queryset, "run.sweep")
        options = SweepOptions(self._claim.job, rows, fn, key, name or "", limit, batch, concurrency, on_error)
        with blame.ours():
            return self._turn.sweep(options)

    def claim(self, queryset: QuerySet[M] | Manager[M], *, limit: int) -> list[M]:
        """Lease the first rows that no attempt holds, in the queryset's own order, until this attempt ends."""
        with blame.ours():
            return row_claims.claim_rows(self._claim, Rows(queryset, "run.claim"), limit)

    def degrade(self, reason: str) -> None:
        """Go on, but end with a degraded outcome."""
        self._attempt.degrade(str(reason))
