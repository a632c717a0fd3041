"""A call of a job, checked and made ready to be stored: as an enqueued run, a child, or a run in its caller."""

import inspect
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from celery import Task
from django.utils import timezone
from django.utils.asyncio import async_unsafe
from kombu.utils.json import loads

from teei.jobs.db import tenants
from teei.jobs.delivery import context, shortcut
from teei.jobs.delivery.messages import Message
from teei.jobs.effects import keys
from teei.jobs.ledger.open import Draft
from teei.jobs.models import Origin
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.text import summary
from teei.jobs.worker.attempt import current

#: About 300 years, in seconds. Past that a time is a mistake, and near what cannot be stored or shown.
FARTHEST = 1e10
LONGEST_PARTITION = 200

_signature = lru_cache(1000)(inspect.signature)
_AS_JSON = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


@dataclass(frozen=True)
class Request:
    """A job and the options of one call."""

    task: Task
    key: Any = None
    run_after: datetime | timedelta | float | None = None
    _options: dict[str, Any] = field(default_factory=dict)
    _max_late: float | None = None
    _through_base: bool = True
    name: Any = None
    partition: Any = None
    debounce: Any = None
    priority: int = 0

    @property
    def is_eager(self) -> bool:
        return bool(self.task.app.conf.task_always_eager)

    def draft(self, args: Any, kwargs: Any) -> Draft:
        draft = draft_of(self.task, Origin.ENQUEUE, args, kwargs, taken=self.is_eager)
        draft.max_late = self._max_late
        if self._max_late is None and not draft.policy.may_lock_when_sent:  # Skipping it would leave its lock taken.
            draft.max_late = draft.policy.max_late
        draft.slot, draft.delay = when(self.run_after or 0, "run_after")
        if isinstance(self.priority, bool) or not isinstance(self.priority, int) or abs(self.priority) > 100:
            raise ValueError(f"priority={self.priority!r} must be a whole number from -100 to 100. Higher goes first.")
        draft.priority = int(self.priority)
        _require_a_key("debounce", self.debounce)  # Here, before any hook has heard of the run.
        _require_a_key("partition", self.partition)
        if self.partition is not None:
            draft.partition = _partition(self.partition, draft.policy)
        return draft

    def pass_hooks(self, draft: Draft, args: Any, kwargs: Any) -> bool:
        """Store in the draft what the project's hooks add. False if its base class will not have it sent."""
        message = Message(draft.id, draft.id, draft.policy.name)
        try:
            made = shortcut.capture(message, args, kwargs, self._options, base=self._through_base)
        except context.Declined:
            return False
        except context.SentAlready:  # Most likely it waits for the commit, as the run does anyway.
            made = context.capture(message, args, kwargs, self._options, base=False)
        draft.context, draft.queue = made.text, made.queue
        draft.options = {**made.options, **({"queue": made.queue} if self._options.get("queue") else {})}
        return True


def _require_a_key(option: str, given: Any) -> None:
    with suppress(TypeError):
        if given is None or (not isinstance(given, bool) and keys.text(given)):
            return
    raise TypeError(
        f"{option}= takes a key, such as an id: text, an integer, a UUID, a date, or a tuple of them. "
        f"This is {repr(given)[:80]}."
    )


def _partition(given: Any, policy: Policy) -> str:
    if not policy.lane:
        raise ValueError(f"Partitions take turns in a lane, and {policy.name} has none. Give it one: @job(lane=...).")
    spelled = keys.text((tenant, given) if (tenant := tenants.scope()) else given)
    if len(spelled) > LONGEST_PARTITION or not re.sub(r"[^\S\r\n]", " ", spelled).isprintable():
        raise ValueError(f"A partition is named in one line of up to {LONGEST_PARTITION} characters, as by an id.")
    return spelled


@async_unsafe("In async code, start a job with `await a_job.aenqueue(...)`, or wrap this call in sync_to_async.")
def draft_of(task: Task, origin: Origin, args: Any, kwargs: dict[str, Any], *, taken: bool = False) -> Draft:
    """A run of a job, with its arguments checked and frozen."""
    policy = registry.policy(task.name)
    check_signature(task, args, kwargs)
    if parent := current.get():
        parent.require_own_thread("Starting a job", "a_job.aenqueue")
    arguments = frozen(policy, args, kwargs)
    return Draft(policy, origin, arguments, parent_id=parent.claim.run_id if parent else None, taken=taken)


def frozen(policy: Policy, args: Any, kwargs: dict[str, Any]) -> str:
    """Arguments as they are stored."""
    try:
        arguments = _AS_JSON([args, kwargs])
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
    return arguments


def check_signature(task: Task, args: Any, kwargs: dict[str, Any]) -> None:
    """Raise TypeError if a job or a plain task could not be called with these."""
    if registry.policy(task.name).batch and (len(args) != 1 or kwargs):
        raise TypeError(f"{task.name} has batch=, so each run takes one positional argument: its item in the list.")
    function, first = (task.declaration.function, ["run"]) if registry.is_job(task) else (task.run, [])
    try:
        _signature(function).bind(*first, *args, **kwargs)
    except TypeError as error:
        raise TypeError(f"The arguments do not fit {task.name}: {error}.") from None


def when(given: datetime | timedelta | float, option: str) -> tuple[datetime | None, float]:
    """A time, or else seconds from now."""
    if isinstance(given, datetime) and timezone.is_naive(given):
        raise ValueError(f"{option}={given} has no time zone. Use django.utils.timezone to make it aware.")
    wait = given - timezone.now() if isinstance(given, datetime) else given
    seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
    if not isinstance(seconds, int | float) or not abs(seconds) < FARTHEST:
        raise TypeError(
            f"{option}={given!r} must be an aware datetime, a timedelta or a number of seconds, within 300 years."
        )
    return (given, 0) if isinstance(given, datetime) else (None, seconds)
