"""Each task is a job whose name is the task's dotted path."""

import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

from django.tasks import DEFAULT_TASK_QUEUE_NAME, Task
from django.tasks.exceptions import InvalidTask
from django.utils.inspect import lazy_annotations

from teei.jobs import conf
from teei.jobs.api.decorator import job
from teei.jobs.api.job import Job
from teei.jobs.backend import finding
from teei.jobs.compat.tasks import this_app
from teei.jobs.policies import registry

_tasks: dict[str, Task] = {}
_jobs: dict[str, Job[..., Any]] = {}
_declaring = threading.Lock()


def task_called(name: str) -> Task | None:
    """As its module declares it, by its name or a previous one."""
    return _tasks.get(registry.policy(name).name)


def obstacle(task: Task) -> str | None:
    """Why no worker would run this task, if none would."""
    name, module = task.module_path, task.func.__module__
    if name in _tasks and _tasks[name].func is task.func:
        return None
    declared = _as_declared(task)
    if name in _tasks or name in this_app().tasks or (declared and declared.func is not task.func):
        return f"A worker could not tell {name} from another task or job that has the same name. Rename one."
    if not declared:
        return f"A worker cannot find {name}, as {module} has no such task at its top level. Put @task on it there."
    if module not in finding.modules():
        return (
            f"A worker cannot find {name}, as it does not import {module}. Move the task to the tasks.py of an "
            f"installed app, or add {module!r} to CELERY_IMPORTS."
        )
    return None


def required_job_of(task: Task) -> Job[..., Any]:
    if why_not := obstacle(task):
        raise InvalidTask(why_not)
    return job_of(task)


def job_of(task: Task) -> Job[..., Any]:
    """Of a task that has no obstacle."""
    name = task.module_path
    with _declaring:
        if name not in _jobs:
            _tasks[name] = declared = _as_declared(task) or task
            _jobs[name] = job(
                _function(declared),
                name=name,
                queue=None if declared.queue_name == DEFAULT_TASK_QUEUE_NAME else declared.queue_name,
                previous_names=conf.tasks().get(name, {}).get("previous_names"),
            )
    return _jobs[name]


def _as_declared(task: Task) -> Task | None:
    """`using` makes copies, which its module may hold too. A worker goes by the first of that name."""
    module = sys.modules.get(task.func.__module__)
    held = finding.tasks_in(module) if module else ()
    return next((each for each in held if each.module_path == task.module_path), None)


def _function(task: Task) -> Callable[..., Any]:
    def function(run: Any, /, *args: Any, **kwargs: Any) -> Any:
        from teei.jobs.backend import performing

        return performing.perform(task, args, kwargs)

    for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(function, attribute, getattr(task.func, attribute))
    # So that arguments which do not fit are refused at once. A decorator may supply some, so it is not looked through.
    with lazy_annotations():
        signature = inspect.signature(task.func, follow_wrapped=False)
    if not task.takes_context:
        run = inspect.Parameter("teei_run", inspect.Parameter.POSITIONAL_ONLY)
        signature = signature.replace(parameters=[run, *signature.parameters.values()])
    vars(function)["__signature__"] = signature
    return function
