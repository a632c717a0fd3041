"""How a job's function is called: for one run, for a batch, or for one run after another."""

from functools import partial
from typing import Any

from celery import Task
from kombu.utils.json import loads

from teei.jobs import db
from teei.jobs.api.run import Run
from teei.jobs.delivery.messages import SENT_HEADER
from teei.jobs.worker.attempt import Attempt
from teei.jobs.worker.groups import batch
from teei.jobs.worker.groups.drain import Drain


def alone(task: Task, attempt: Attempt) -> Any:
    """With its stored arguments."""
    return _with(task, attempt, *loads(attempt.claim.arguments))


def for_a_message(task: Task, attempt: Attempt, args: Any, kwargs: Any) -> Any:
    """With the arguments that have come through its base class. Others may follow, if that has changed nothing."""
    claim, sent = attempt.claim, task.request.get(SENT_HEADER)
    may_lead = claim.kin and sent and attempt.policy.most_together and [list(args), kwargs] == loads(claim.arguments)
    if not may_lead or db.connection().in_atomic_block:
        return _with(task, attempt, args, kwargs)
    if attempt.policy.batch:
        return batch.Batches(attempt, sent, partial(_with_items, task)).run()
    value = _with(task, attempt, args, kwargs)
    Drain(attempt, sent, partial(alone, task)).go_on()
    return value


def _with(task: Task, attempt: Attempt, args: Any, kwargs: Any) -> Any:
    if attempt.policy.batch:
        return batch.call(attempt, partial(_with_items, task), [(args, kwargs)], [attempt.claim], attempt.claim)
    return attempt.call(task.declaration.function, Run(attempt), *args, **kwargs)


def _with_items(task: Task, attempt: Attempt, items: list[Any]) -> Any:
    return task.declaration.function(Run(attempt), items)
