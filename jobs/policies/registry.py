"""What this process knows about tasks: which exist, and the policy of each."""

import inspect
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from celery import Task, current_app
from django.core.signals import setting_changed
from django.dispatch import receiver

from teei.jobs import conf
from teei.jobs.compat.tasks import this_app
from teei.jobs.policies.policy import Policy

#: Celery's own limit and ours both apply. Whichever should fire first is given this head start.
HEAD_START = 3

_policies: dict[tuple[str, Any], Policy] = {}
_loaded: set[int] = set()


def load() -> None:
    """Import every task module, as a worker does when it starts. A web process or a command has not."""
    app = this_app()
    if id(app) in _loaded:
        return
    _loaded.add(id(app))
    # Celery runs Django's checks before it imports, and our checks call this function.
    skipping = os.environ.get("CELERY_SKIP_CHECKS")
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    try:
        app.loader.import_default_modules()
    except BaseException:
        _loaded.discard(id(app))
        raise
    finally:
        if not skipping:
            del os.environ["CELERY_SKIP_CHECKS"]


def is_job(task: Task | None) -> bool:
    return hasattr(task, "declaration")


def jobs() -> dict[str, Task]:
    """Every `@job` by its current name."""
    load()
    return {name: task for name, task in current_app.tasks.items() if is_job(task) and policy(name).name == name}


def groups() -> set[str]:
    load()
    return {policy(name).group for name in (*current_app.tasks, *conf.tasks())}


def policy(name: str) -> Policy:
    """The policy of any task name, be it a job's, a job's previous one, a plain task's, or unknown."""
    task = this_app().tasks.get(name)
    if (name, task) not in _policies:
        found = _job_policy(task) if is_job(task) else _plain_policy(name, task)
        theirs = (base for base in type(task).__mro__ if not base.__module__.startswith(("celery.", "teei.jobs.")))
        _policies[name, task] = replace(found, may_lock_when_sent=any("apply_async" in vars(base) for base in theirs))
    return _policies[name, task]


def align_time_limits(task: Task) -> None:
    """Our timer fires first. An app-wide limit must not cut short a job that has its own."""
    if limit := policy(task.name).time_limit:
        task.time_limit = limit + HEAD_START
        declared = {*task.declaration.options, *task.declaration.celery_options} if is_job(task) else ()
        if "time_limit" in declared and "soft_time_limit" not in declared:
            task.soft_time_limit = task.time_limit
        elif task.soft_time_limit:  # Celery refuses to send a task whose soft limit is the longer.
            task.soft_time_limit = min(task.soft_time_limit, task.time_limit)


def _job_policy(task: Task) -> Policy:
    declared = task.declaration
    name = declared.name_in(task.app)
    defaults = Policy(name, time_limit=task.app.conf.task_time_limit or Policy.time_limit, problems=declared.problems)
    chosen = defaults.with_options({**declared.options, **conf.tasks().get(name, {})})
    if chosen.batch and (why_not := _unfit_for_a_batch(name, declared.function)):
        chosen = replace(chosen, problems=(*chosen.problems, why_not))
    if chosen.watch:
        return chosen
    return replace(chosen, watch=True, problems=(*chosen.problems, "watch=False is for plain tasks only."))


def _unfit_for_a_batch(name: str, function: Any) -> str | None:
    if inspect.iscoroutinefunction(function):
        return "A batch is one transaction, so it cannot be async."
    with suppress(TypeError):
        if inspect.signature(function).bind("run", []) and not name.startswith(("jobs.outbox.", "jobs.retention.")):
            return None
    return "With batch, its function must take the run and a list: def index(run, items)."


def _plain_policy(name: str, task: Task | None) -> Policy:
    options = conf.tasks().get(name, {})
    repeatable = getattr(task, "acks_late", False) and "attempts" not in options
    return Policy(
        name, plain=True, time_limit=None, attempts=1, overlap=True, lost_attempts=3 if repeatable else None
    ).with_options(options)


@receiver(setting_changed)
def _forget(**_: Any) -> None:
    _policies.clear()
