"""The methods that `@job` puts on its Celery task."""

from datetime import datetime, timedelta
from typing import Any, NoReturn

from celery import Task
from celery.canvas import Signature
from django.utils import timezone

from jobs.enqueuing import Call, Handle, draft_of
from jobs.ledger.opening import open_runs
from jobs.models import Origin
from jobs.worker import inline, strays
from jobs.worker.execution import current

MESSAGE_OPTIONS = ("queue", "priority", "exchange", "routing_key", "headers")


def call(task: Task, /, *args: Any, **kwargs: Any) -> Any:
    """The task's body: what a worker, `apply()` and a direct call all reach."""
    execution, request = current.get(), task.request
    if execution and execution.awaits(task):
        return execution.perform(task)
    if execution or request.called_directly or request.is_eager:
        draft = draft_of(task, Origin.MANUAL, args, kwargs, taken=True)
        open_runs([draft])
        return inline.run(task, draft.id)
    # A message from a sender that knows only the name. Its id is the key, so a redelivery adds nothing.
    if request.chain or request.chord or request.callbacks:
        refuse_canvas(task.name)
    return str(Call(task, key=("message", request.id)).enqueue(*args, **kwargs).id)


def enqueue(task: Task, /, *args: Any, **kwargs: Any) -> Handle:
    return Call(task).enqueue(*args, **kwargs)


def using(task: Task, *, key: Any = None, run_after: datetime | timedelta | float | None = None) -> Call:
    return Call(task, key, run_after)


def apply_async(task: Task, args: Any = None, kwargs: dict[str, Any] | None = None, **options: Any) -> Handle | None:
    if any(options.get(name) for name in ("chain", "chord", "link", "link_error")):
        refuse_canvas(task.name)
    if strays.suppress(task, options.get("headers") or {}):
        return None
    run_after = options.get("eta") or options.get("countdown")
    kept = {name: getattr(value, "name", value) for name in MESSAGE_OPTIONS if (value := options.get(name)) is not None}
    max_late = None if options.get("expires") is None else _from_now(options["expires"]) - _from_now(run_after or 0)
    return Call(task, None, run_after, kept, max_late).enqueue(*args or (), **kwargs or {})


def _from_now(when: datetime | float) -> float:
    return (when - timezone.now()).total_seconds() if isinstance(when, datetime) else when


def retry(task: Task, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(f"{task.name} is a job: raise an error, or jobs.RetryLater, and its attempts= decides.")


def signature(task: Task, args: Any = None, *more: Any, **options: Any) -> Signature:
    return JobSignature(task, args, *more, **{"app": task.app, **options, "subtask_type": "teei.job"})


@Signature.register_type("teei.job")
class JobSignature(Signature):
    """Celery freezes every step of a canvas before it sends the first, which makes this the place to refuse."""

    @classmethod
    def from_dict(cls, d: dict[str, Any], app: Any = None) -> "JobSignature":
        return cls(d, app=app)

    def freeze(self, _id: Any = None, group_id: Any = None, chord: Any = None, **options: Any) -> Any:
        if chord or self.options.get("chord") or not (group_id or self.options.get("group_id")):
            refuse_canvas(self.task)
        return super().freeze(_id, group_id=group_id, **options)


def refuse_canvas(name: str) -> NoReturn:
    raise TypeError(
        f"{name} is a job, and cannot be part of a chain or chord or have callbacks: they live in messages, which "
        "may be lost or repeated. Enqueue the next step from the job, inside run.once()."
    )
