"""Celery's ways to call a task, each turned into a run."""

from datetime import datetime
from typing import Any

from celery import Task
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from teei.jobs import db
from teei.jobs.api import here, performing
from teei.jobs.api.canvas import refuse_canvas
from teei.jobs.api.drafts import FARTHEST, draft_of
from teei.jobs.api.enqueuing import Call
from teei.jobs.api.handle import Handle
from teei.jobs.compat import ticks
from teei.jobs.delivery.messages import HEADERS, RUN_HEADER
from teei.jobs.effects import witness
from teei.jobs.ledger.open import open_runs
from teei.jobs.models import Origin
from teei.jobs.policies import registry
from teei.jobs.worker import stock_beat_ticks
from teei.jobs.worker.attempt import current

#: The ledger decides these, or they have no meaning for a run. The other options go to the base class.
NOT_PASSED_ON = {
    *("eta", "countdown", "expires", "retries", "task_id", "producer", "publisher", "connection", "result_cls"),
    *("group_id", "group_index", "chain", "chord", "link", "link_error", "reply_to"),
}


def call(task: Task, /, *args: Any, **kwargs: Any) -> Any:
    """The task's body: what a worker, `apply()` and a direct call all reach."""
    attempt, request = current.get(), task.request
    if attempt and not attempt.was_called and attempt.policy.name == registry.policy(task.name).name:
        return performing.for_a_message(task, attempt, args, kwargs)
    if attempt or request.called_directly or request.is_eager:
        db.require_postgresql()
        draft = draft_of(task, Origin.MANUAL, args, kwargs, taken=True)
        with witness.present.writing("enqueue"):
            open_runs([draft])
        return here.run(task, draft.id)
    if request.get(RUN_HEADER):
        raise ImproperlyConfigured(
            f"This worker got run {request.get(RUN_HEADER)} of {task.name}, but teei's hook is missing, so it cannot "
            "claim it. Put 'teei.jobs' in its INSTALLED_APPS, and let no base class set __trace__. The run waits."
        )
    # A message from a sender that knows only the name. Its id is the key, so a redelivery adds nothing.
    if request.chain or request.chord or request.callbacks:
        refuse_canvas(task.name)
    headers = {name: value for name, value in (request.headers or {}).items() if name not in HEADERS}
    by_name: Call[...] = Call(task, ("message", request.id), _options={"headers": headers}, _through_base=False)
    return str(by_name.enqueue(*args, **kwargs).id)


def apply_async(task: Task, args: Any = None, kwargs: dict[str, Any] | None = None, **options: Any) -> Handle | None:
    if any(options.get(name) for name in ("chain", "chord", "link", "link_error")):
        refuse_canvas(task.name)
    if stock_beat_ticks.suppress(task, ticks.mark_outgoing(dict(options.get("headers") or {}))):
        return None
    run_after = options.get("eta") or options.get("countdown")
    kept = {name: value for name, value in options.items() if name not in NOT_PASSED_ON and value is not None}
    if "headers" in kept:  # It may be a stock beat's tick, or come with the headers of another run.
        kept["headers"] = {name: value for name, value in kept["headers"].items() if name not in HEADERS}
    max_late = None if options.get("expires") is None else _from_now(options["expires"]) - _from_now(run_after or 0)
    if max_late is not None and not abs(max_late) < FARTHEST:
        raise ValueError(f"expires={options['expires']!r} must be within 300 years of now.")
    return Call(task, None, run_after, kept, max_late).enqueue(*args or (), **kwargs or {})


def _from_now(when: datetime | float) -> float:
    return (when - timezone.now()).total_seconds() if isinstance(when, datetime) else when
