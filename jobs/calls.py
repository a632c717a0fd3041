"""Celery's ways to call a task, each turned into a run."""

from datetime import datetime
from typing import Any

from celery import Task
from django.utils import timezone

from teei.jobs.canvas import refuse_canvas
from teei.jobs.compat import ticks
from teei.jobs.enqueuing import Call, Handle, draft_of
from teei.jobs.ledger.opening import open_runs
from teei.jobs.models import Origin
from teei.jobs.worker import inline, strays
from teei.jobs.worker.execution import current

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


def apply_async(task: Task, args: Any = None, kwargs: dict[str, Any] | None = None, **options: Any) -> Handle | None:
    if any(options.get(name) for name in ("chain", "chord", "link", "link_error")):
        refuse_canvas(task.name)
    if strays.suppress(task, ticks.mark_outgoing(dict(options.get("headers") or {}))):
        return None
    run_after = options.get("eta") or options.get("countdown")
    kept = {name: getattr(value, "name", value) for name in MESSAGE_OPTIONS if (value := options.get(name)) is not None}
    max_late = None if options.get("expires") is None else _from_now(options["expires"]) - _from_now(run_after or 0)
    return Call(task, None, run_after, kept, max_late).enqueue(*args or (), **kwargs or {})


def _from_now(when: datetime | float) -> float:
    return (when - timezone.now()).total_seconds() if isinstance(when, datetime) else when
