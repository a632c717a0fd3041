"""`a_task.enqueue(...)`: a run of its job, stored in the caller's transaction."""

from typing import Any

from django.tasks import DEFAULT_TASK_QUEUE_NAME, Task, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from teei.jobs.api.enqueuing import Call
from teei.jobs.backend import declaring, results


def enqueue(backend: BaseTaskBackend, task: Task, args: Any, kwargs: Any) -> TaskResult:
    a_job, args, kwargs = declaring.required_job_of(task), normalize_json(args), normalize_json(kwargs)
    options: dict[str, Any] = {"headers": {results.HEADER: [backend.alias, task.queue_name]}}
    if task.queue_name != (a_job.declaration.options["queue"] or DEFAULT_TASK_QUEUE_NAME):
        is_default = task.queue_name == DEFAULT_TASK_QUEUE_NAME
        options["queue"] = a_job.app.conf.task_default_queue if is_default else task.queue_name
    call: Call[...] = Call(a_job, run_after=task.run_after, priority=int(task.priority), _options=options)
    result: TaskResult = TaskResult(
        task=task,
        id=str(call.enqueue(*args, **kwargs).id),
        status=TaskResultStatus.READY,
        enqueued_at=timezone.now(),
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=args,
        kwargs=kwargs,
        backend=backend.alias,
        errors=[],
        worker_ids=[],
    )
    if call.is_eager:  # It has run, and has sent the signal before those of its attempt.
        result.refresh()
    else:
        task_enqueued.send(type(backend), task_result=result)
    return result
