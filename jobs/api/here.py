"""A stored run of a job, in the caller's own process."""

from typing import Any
from uuid import UUID

from celery import Task
from kombu.utils.json import loads

from teei.jobs.api import tenancy
from teei.jobs.api.run import Run
from teei.jobs.policies import registry
from teei.jobs.worker.attempt import Attempt
from teei.jobs.worker.inline import run_inline


def run(task: Task, run_id: UUID, *, may_kill: bool = False) -> Any:
    def work(attempt: Attempt) -> Any:
        args, kwargs = loads(attempt.claim.arguments)
        return attempt.call(task.declaration.function, Run(attempt), *args, **kwargs)

    tenancy.mark(run_id)
    return run_inline(run_id, registry.policy(task.name), work, may_kill=may_kill)
