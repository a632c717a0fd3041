"""A base class may take a lock in `apply_async` that only its `after_return` frees, as celery-once does."""

from uuid import UUID

from celery import states
from celery.exceptions import TaskRevokedError
from django.db import transaction
from kombu.utils.json import loads

from teei.jobs import conf
from teei.jobs.compat.tasks import this_app
from teei.jobs.models import Origin, Run
from teei.jobs.policies import registry


def free_on_commit(run_id: UUID) -> None:
    """Tell the base class that a run which it sent has been cancelled before it started. An error is only logged."""
    # An operator's retry of an enqueued run does not go through the base class, and so has no lock to free.
    if run := Run.objects.filter(pk=run_id, context__isnull=False).exclude(origin=Origin.ENQUEUE, fence__gt=1).first():
        transaction.on_commit(lambda: free(run), conf.database(), robust=True)


def free(run: Run) -> None:
    registry.load()
    if not registry.policy(run.job).may_lock_when_sent:
        return
    task, task_id, context = this_app().tasks[run.job], str(run.pk), loads(run.context)
    args, kwargs = context.get("body", loads(run.arguments))[:2]
    headers = context.get("headers") or {}
    task.push_request(**{**headers, "id": task_id, "args": args, "kwargs": kwargs, "headers": headers})
    try:
        task.after_return(states.REVOKED, TaskRevokedError(run.reason), task_id, args, kwargs, None)
    finally:
        task.pop_request()
