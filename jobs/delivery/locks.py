"""A base class may take a lock in `apply_async` that only its `after_return` frees, as celery-once does."""

import logging
from uuid import UUID

from celery import states
from celery.exceptions import TaskRevokedError
from kombu.utils.json import loads

from teei.jobs.compat.tasks import this_app
from teei.jobs.models import Origin, Run
from teei.jobs.policies import registry

logger = logging.getLogger("jobs")


def free(run_id: UUID) -> None:
    """Tell the base class that a run which it sent will never start. Call once, after the run's end is committed."""
    registry.load()
    never_started = Run.objects.filter(pk=run_id, started_at=None, context__isnull=False)
    # An operator's retry of an enqueued run does not go through the base class, and so has no lock to free.
    run = never_started.exclude(origin=Origin.ENQUEUE, fence__gt=1).first()
    if not run or not registry.policy(run.job).may_lock_when_sent:
        return
    task, context = this_app().tasks[run.job], loads(run.context)
    args, kwargs = context.get("body", loads(run.arguments))[:2]
    headers = context.get("headers") or {}
    task.push_request(**{**headers, "id": str(run_id), "args": args, "kwargs": kwargs, "headers": headers})
    try:
        task.after_return(states.REVOKED, TaskRevokedError(run.reason), str(run_id), args, kwargs, None)
    except Exception:
        logger.exception("The after_return of %s failed for cancelled run %s. Its lock may be left.", run.job, run_id)
    finally:
        task.pop_request()
