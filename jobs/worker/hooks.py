"""Where we join Celery. Importing this connects the receivers."""

import logging
from typing import Any

from billiard.exceptions import WorkerLostError
from celery import Task, current_app, signals
from celery.exceptions import Ignore

from teei.jobs import conf, db, registry
from teei.jobs.compat import consuming, reconnecting, support, tasks, ticks
from teei.jobs.delivery.messages import RUN_HEADER, is_replaceable
from teei.jobs.worker import process
from teei.jobs.worker.intake import HEAD_START, intake
from teei.jobs.worker.reporter import Reporter

logger = logging.getLogger("jobs")

_reporters: list[Reporter] = []


@signals.worker_init.connect
def prepare(sender: Any, **_: Any) -> None:
    app = sender.app
    support.require(app)
    intake.dedicated = tasks.runs_one_at_a_time(sender)
    if tasks.is_default(app, "broker_connection_max_retries"):
        app.conf.broker_connection_max_retries = None  # Else a long outage of the broker ends the worker.
    consuming.lighten(app, is_replaceable)
    for task in app.tasks.values():
        _hook(task)


@signals.worker_process_init.connect
def prepare_child(**_: Any) -> None:
    """A child that was spawned, not forked, has inherited nothing."""
    intake.dedicated = True
    for task in current_app.tasks.values():
        if _hook(task):
            tasks.retrace(task)


def _hook(task: Task) -> bool:
    """Claim in `before_start`, which runs outside whatever the task's own base class wraps around its body."""
    kind = type(task)
    if vars(kind).get("teei_hooked"):
        return False
    original = kind.before_start

    def before_start(self: Task, task_id: str, args: Any, kwargs: Any) -> None:
        with process.undisturbed():
            intake.before(self)
        original(self, task_id, args, kwargs)

    kind.before_start, kind.teei_hooked = before_start, True
    if limit := registry.policy(task.name).time_limit:
        # Our timer fires first. An app-wide limit must not cut short a job that has its own.
        task.time_limit = limit + HEAD_START
        if registry.is_job(task) and "soft_time_limit" not in task.declaration.celery_options:
            task.soft_time_limit = task.time_limit if "time_limit" in task.declaration.options else task.soft_time_limit
    return True


# Connected before Celery's own receiver, which closes the database connections.
@signals.task_postrun.connect
def conclude(task: Task, state: str | None, retval: Any, **_: Any) -> None:
    with process.undisturbed():
        intake.after(task, state, retval)


@signals.task_postrun.connect
def free_ignored(retval: Any, **_: Any) -> None:
    """The traceback holds 300 kB of Celery's in a cycle, which for a storm of duplicates adds up to 200 MB a child."""
    if isinstance(retval, Ignore):
        retval.__traceback__ = None


@signals.before_task_publish.connect
def notice_retry(headers: dict[str, Any], body: Any, **_: Any) -> None:
    if RUN_HEADER in headers and (task := tasks.this_task()):
        intake.retrying(task, headers, body)


# Connected after `notice_retry`, which may take the mark of a tick off.
@signals.before_task_publish.connect
def mark_outgoing(headers: dict[str, Any], **_: Any) -> None:
    ticks.mark_outgoing(headers)


@signals.beat_init.connect
def mark_stock_ticks(sender: Any, **_: Any) -> None:
    ticks.mark_ticks_of(sender.scheduler)


@signals.worker_ready.connect
def start_reporting(sender: Any, **_: Any) -> None:
    reconnecting.protect(sender)
    if problem := db.unfit():
        logger.error(problem)
        return
    if not conf.armed():
        logger.warning("JOBS_ARMED arms nothing here, so this worker runs no job and no periodic task.")
    elif not intake.dedicated:
        logger.warning("Only the prefork and solo pools can stop a job at its time_limit; here it just cannot commit.")
    _reporters.append(Reporter(sender))
    _reporters[-1].start()


@signals.task_failure.connect
def notice_dead_child(task_id: str, exception: BaseException, **_: Any) -> None:
    if _reporters and isinstance(exception, WorkerLostError):
        _reporters[-1].child_died(task_id)


@signals.worker_shutting_down.connect
def ask_sweeps_to_yield(**_: Any) -> None:
    process.announce_stop()


@signals.worker_shutdown.connect
def stop_reporting(**_: Any) -> None:
    while _reporters:
        _reporters.pop().stop()
