"""`a_job.enqueue(...)`: a run stored in the caller's transaction."""

import inspect
import json
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Generic, ParamSpec
from uuid import UUID

from celery import Task
from django.db import transaction
from django.utils import timezone

from teei.jobs import conf, db, registry
from teei.jobs.delivery.dispatch import ring
from teei.jobs.ledger.opening import Draft, open_keyed, open_runs
from teei.jobs.models import Origin, Run
from teei.jobs.worker import inline
from teei.jobs.worker.execution import current

P = ParamSpec("P")


@dataclass(frozen=True)
class Handle:
    """A stored run. `outcome` and `result` are read afresh, and are None until it ends and after it is pruned."""

    id: UUID
    #: False if the key was taken, and this is the run that took it.
    created: bool = True

    @property
    def outcome(self) -> str | None:
        return Run.objects.filter(pk=self.id).values_list("outcome", flat=True).first()

    @property
    def result(self) -> Any:
        run = Run.objects.filter(pk=self.id).first()
        return run.result if run else None


@dataclass(frozen=True)
class Call(Generic[P]):
    """A job and the options of one call."""

    task: Task
    key: Any = None
    run_after: datetime | timedelta | float | None = None
    _options: dict[str, Any] = field(default_factory=dict)
    _max_late: float | None = None

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        """Store a run in the caller's transaction."""
        eager = bool(self.task.app.conf.task_always_eager)
        draft = draft_of(self.task, Origin.ENQUEUE, args, kwargs, taken=eager)
        draft.options = self._options
        draft.max_late = draft.policy.max_late if self._max_late is None else self._max_late
        draft.slot, draft.delay = _when(self.run_after)

        # Enqueuing is an effect like any other, so an attempt that has lost its run cannot do it.
        parent = current.get()
        with parent.transaction() if parent and not parent.in_transaction else nullcontext():
            if self.key is None:
                open_runs([draft])
            elif (holder := open_keyed(draft, self.key)) != draft.id:
                return Handle(holder, created=False)

        if eager:
            inline.run(self.task, draft.id)
        elif not self.run_after:
            transaction.on_commit(partial(ring, draft.policy.lane, run_id=draft.id), conf.database(), robust=True)
        return Handle(draft.id)


def draft_of(task: Task, origin: Origin, args: Any, kwargs: dict[str, Any], *, taken: bool = False) -> Draft:
    """A run of a job, with its arguments checked and frozen."""
    db.require_postgresql()
    policy = registry.policy(task.name)
    check_signature(task, args, kwargs)
    try:
        arguments = json.dumps([args, kwargs], allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(
            f"The arguments of {policy.name} are stored as JSON, and these cannot be: {error}. "
            "Pass ids, and write dates and decimals as strings."
        ) from None
    if len(arguments) > policy.max_bytes:
        raise ValueError(
            f"The arguments of {policy.name} take {len(arguments):,} bytes, and the limit is {policy.max_bytes:,}. "
            "Store the data in a row and pass its id, or raise max_bytes."
        )
    parent = current.get()
    return Draft(policy, origin, arguments, parent_id=parent.hold.run_id if parent else None, taken=taken)


def check_signature(task: Task, args: Any, kwargs: dict[str, Any]) -> None:
    """Raise TypeError if a job or a plain task could not be called with these."""
    function, first = (task.declaration.function, ["run"]) if registry.is_job(task) else (task.run, [])
    try:
        inspect.signature(function).bind(*first, *args, **kwargs)
    except TypeError as error:
        raise TypeError(f"The arguments do not fit {task.name}: {error}.") from None


def _when(run_after: datetime | timedelta | float | None) -> tuple[datetime | None, float]:
    if isinstance(run_after, datetime):
        if timezone.is_naive(run_after):
            raise ValueError(f"run_after={run_after} has no time zone. Use django.utils.timezone to make it aware.")
        return run_after, 0
    if isinstance(run_after, timedelta):
        return None, run_after.total_seconds()
    if run_after is None or (isinstance(run_after, int | float) and abs(run_after) < 1e10):
        return None, run_after or 0
    raise TypeError(f"run_after={run_after!r} must be an aware datetime, a timedelta or a number of seconds.")
