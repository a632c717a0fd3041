"""What Django asks of a backend."""

from collections.abc import Iterator, Sequence
from typing import Any

from celery import signals
from django.apps import apps
from django.core.checks import CheckMessage, Error, Warning
from django.tasks import Task, TaskResult, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist

from teei.jobs.backend import declaring, finding
from teei.jobs.policies import registry


class Backend(BaseTaskBackend):
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    #: For `schedules.set`, which must work without Django 6.
    _job_of = staticmethod(declaring.required_job_of)

    def validate_task(self, task: Task) -> None:
        super().validate_task(task)
        _seen.setdefault(task.func, task)

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: dict[str, Any]) -> TaskResult:
        from teei.jobs.backend import enqueuing

        self.validate_task(task)
        return enqueuing.enqueue(self, task, args, kwargs)

    def get_result(self, result_id: str) -> TaskResult:
        from teei.jobs.backend import results

        if not (run := results.read(result_id)):
            raise TaskResultDoesNotExist(
                f"There is no task result {result_id!r}. It was never committed, or JOBS_HISTORY_DAYS have passed."
            )
        if not declaring.task_called(run["job"]):
            registry.load()
        if not (task := declaring.task_called(run["job"])):
            raise TaskResultDoesNotExist(f"{result_id} is a run of {run['job']}, which is no task in this code.")
        return results.of(run, task)

    def check(self, **_: Any) -> list[CheckMessage]:
        where = f"TASKS[{self.alias!r}]"
        if not apps.is_installed("teei.jobs"):
            return [Error("This backend needs 'teei.jobs' in INSTALLED_APPS.", obj=where, id="teei.E070")]
        if self.options:
            hint = "Give a task its options in JOBS_TASKS, by its dotted path."
            return [Error("This backend takes no OPTIONS.", hint=hint, obj=where, id="teei.E070")]
        return list(_unreachable()) if self is _backends()[0] else []


#: For the checks: the tasks that this process has met, by their functions, and the modules that it could not import.
_seen: dict[Any, Task] = {}
_broken: dict[str, str] = {}


def _unreachable() -> Iterator[CheckMessage]:
    """Warnings, because an error would stop `migrate` for a task that may never be enqueued."""
    registry.load()
    for module, why in _broken.items():
        yield Warning(f"It cannot be imported, so no worker knows its tasks. {why}", obj=module, id="teei.W070")
    for obstacle in filter(None, map(declaring.obstacle, list(_seen.values()))):
        yield Warning(obstacle, id="teei.W071")


def _backends() -> list[Backend]:
    return [backend for backend in task_backends.all() if isinstance(backend, Backend)]


# A worker sets Django up, and so imports this, while it is already sending `import_modules`. Hence the other two.
@signals.import_modules.connect
@signals.worker_init.connect
@signals.worker_process_init.connect
def make_jobs(**_: Any) -> None:
    """Make a job of every task, also of another backend's: `using(backend=...)` may send it here."""
    if _backends():
        modules, broken = finding.import_all()
        _broken.clear()
        _broken.update(broken)
        for module in modules:
            for task in finding.tasks_in(module):
                if not declaring.obstacle(task):
                    registry.align_time_limits(declaring.job_of(task))
