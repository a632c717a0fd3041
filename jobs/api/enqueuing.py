"""`a_job.enqueue(...)`: a run stored in the caller's transaction."""

import inspect
import json
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Generic, ParamSpec
from uuid import UUID

from celery import Task
from django.utils import timezone
from kombu.utils.json import loads

from teei.jobs import db
from teei.jobs.api import here
from teei.jobs.delivery import context
from teei.jobs.delivery.messages import Message
from teei.jobs.delivery.sending import send_on_commit
from teei.jobs.effects import keys, witness
from teei.jobs.ledger.finish import finish_waiting
from teei.jobs.ledger.open import Draft, open_runs
from teei.jobs.models import Origin, Run, RunOutcome, Skip
from teei.jobs.policies import registry
from teei.jobs.text import storable, summary
from teei.jobs.worker.attempt import current

#: About 300 years, in seconds. Past that a time is a mistake, and near what cannot be stored or shown.
FARTHEST = 1e10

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
    _through_base: bool = True

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        """Store a run in the caller's transaction."""
        eager = bool(self.task.app.conf.task_always_eager)
        draft = draft_of(self.task, Origin.ENQUEUE, args, kwargs, taken=eager)
        draft.max_late = self._max_late
        if self._max_late is None and not draft.policy.may_lock_when_sent:  # Skipping it would leave its lock taken.
            draft.max_late = draft.policy.max_late
        draft.slot, draft.delay = _when(self.run_after)
        if self.key is not None:
            draft.digest, draft.key = keys.enqueued(self.key), storable(keys.text(self.key), 300)
            keys.follow_rename(draft.policy)

        # Enqueuing is an effect like any other, so an attempt that has lost its run cannot do it.
        parent = current.get()
        with parent.transaction() if parent and not parent.in_transaction else nullcontext():
            # The hooks must not hear of a run that will not be, so the key is looked up before it is taken.
            holder = _holder(draft) if context.leaves_a_trace(draft.policy) else None
            declined = not (holder or eager or self._pass_hooks(draft, args, kwargs))
            if declined:  # It keeps no key, so that the caller may ask again.
                draft.taken, draft.digest = True, None
            with witness.present.writing("enqueue", [draft.digest] if draft.digest else []):
                opened = not holder and open_runs([draft])
            if not opened:
                return Handle(holder or _holder(draft) or draft.id, created=False)
            if declined:
                finish_waiting(draft.id, RunOutcome.SKIPPED, f"{Skip.DECLINED.label}.", Skip.DECLINED)
                return Handle(draft.id)

        if eager:
            here.run(self.task, draft.id)
        elif not self.run_after:
            send_on_commit(draft.policy, enqueued_on=draft.queue)
        return Handle(draft.id)

    def _pass_hooks(self, draft: Draft, args: Any, kwargs: Any) -> bool:
        """Store in the draft what the project's hooks add. False if its base class will not have it sent."""
        message = Message(draft.id, draft.id, draft.policy.name)
        try:
            made = context.capture(message, args, kwargs, self._options, base=self._through_base)
        except context.Declined:
            return False
        except context.SentAlready:  # Most likely it waits for the commit, as the run does anyway.
            made = context.capture(message, args, kwargs, self._options, base=False)
        draft.context, draft.queue = made.text, made.queue
        draft.options = {**made.options, **({"queue": made.queue} if self._options.get("queue") else {})}
        return True


def _holder(draft: Draft) -> UUID | None:
    """The run that has the draft's key."""
    return keys.known(draft.policy.name, [draft.digest]).get(draft.digest) if draft.digest else None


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
    if '"__type__"' in arguments:
        try:
            loads(arguments)
        except Exception as error:
            raise TypeError(
                f"The arguments of {policy.name} have a dict with the keys '__type__' and '__value__', which Celery's "
                f"JSON keeps for itself ({summary(error)}). Rename a key."
            ) from None
    if len(arguments) > policy.max_bytes:
        raise ValueError(
            f"The arguments of {policy.name} take {len(arguments):,} bytes, and the limit is {policy.max_bytes:,}. "
            "Store the data in a row and pass its id, or raise max_bytes."
        )
    parent = current.get()
    return Draft(policy, origin, arguments, parent_id=parent.claim.run_id if parent else None, taken=taken)


def check_signature(task: Task, args: Any, kwargs: dict[str, Any]) -> None:
    """Raise TypeError if a job or a plain task could not be called with these."""
    function, first = (task.declaration.function, ["run"]) if registry.is_job(task) else (task.run, [])
    try:
        inspect.signature(function).bind(*first, *args, **kwargs)
    except TypeError as error:
        raise TypeError(f"The arguments do not fit {task.name}: {error}.") from None


def _when(run_after: datetime | timedelta | float | None) -> tuple[datetime | None, float]:
    if isinstance(run_after, datetime) and timezone.is_naive(run_after):
        raise ValueError(f"run_after={run_after} has no time zone. Use django.utils.timezone to make it aware.")
    wait = run_after - timezone.now() if isinstance(run_after, datetime) else run_after or 0
    seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
    if not isinstance(seconds, int | float) or not abs(seconds) < FARTHEST:
        raise TypeError(
            f"run_after={run_after!r} must be an aware datetime, a timedelta or a number of seconds, within 300 years."
        )
    return (run_after, 0) if isinstance(run_after, datetime) else (None, seconds)
