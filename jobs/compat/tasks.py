"""Celery's tasks, their requests, and the process that runs them."""

from collections.abc import Iterable
from typing import Any

import celery
from billiard import common
from celery import Celery, Task
from celery.app import trace
from celery.app.defaults import DEFAULTS
from celery.app.task import Context
from celery.concurrency import get_implementation
from celery.schedules import crontab

from teei.jobs.compat.versions import Need, Range

CELERY = Range("celery", "5.4", "6")
BILLIARD = Range("billiard", "4.2", "5")

#: Task options by which a message is acknowledged however its task ends. Celery 5.7 split the last into the others.
ALWAYS_ACKNOWLEDGE = {"acks_on_failure": True, "acks_on_timeout": True, "acks_on_failure_or_timeout": True}

READS_MONTH_NAMES = not Range("celery", "5.5").too_old


def this_app() -> Celery:
    """The app itself, which unlike `current_app` can be handed to another thread."""
    return celery.current_app._get_current_object()


def this_task() -> Task | None:
    return celery.current_task._get_current_object()


def reveal_headers(request: Context, names: Iterable[str]) -> dict[str, Any]:
    """`request.headers`, with those of `names` that the message has.

    If a message has a header called "headers", Celery takes that for all of them. Tracing libraries add one, as did
    sentry-sdk 2 at first. Ours are put back in the request, since `self.retry()` copies its headers from there.
    """
    headers = request.headers or {}
    if hidden := {name: vars(request)[name] for name in names if name in vars(request) and name not in headers}:
        headers = request.headers = {**headers, **hidden}
    return headers


def time_limit(task: Task) -> float | None:
    """The limit that Celery enforces on the running task: its message's, or else its own."""
    hard, _ = task.request.timelimit or (None, None)  # `request.time_limit` came with Celery 5.7.
    return hard or task.time_limit


def was_told_to_stop() -> bool:
    """Whether the SystemExit in this child came from SIGTERM."""
    if hasattr(common, "terminate_handler_fired"):  # Since billiard 4.3.1.
        return common.terminate_handler_fired()
    return common._should_have_exited[0]


def runs_one_at_a_time(worker: Any) -> bool:
    return get_implementation(worker.pool_cls).__module__.rpartition(".")[2] in ("prefork", "solo")


def is_default(app: Celery, setting: str) -> bool:
    return app.conf[setting] == DEFAULTS[setting]


def retrace(task: Task) -> None:
    """Have Celery notice a changed `before_start`, which it looks up once."""
    task.__trace__ = trace.build_tracer(task.name, task, app=task.app)


def as_written(schedule: crontab) -> tuple[object, ...]:
    """What a crontab was given for its minute, hour, day of month, month and day of week."""
    fields = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
    return tuple(getattr(schedule, f"_orig_{field}") for field in fields)


NEEDS = (
    Need("find the app and the running task", CELERY, lambda: isinstance(this_app(), Celery)),
    Need("read a run's id from its message", CELERY, lambda: reveal_headers(Context({"a": 1}), "a") == {"a": 1}),
    Need("claim a run before its task starts", CELERY, lambda: Task.before_start and trace.build_tracer),
    Need("read a message's time limit", CELERY, lambda: hasattr(Context, "timelimit")),
    Need("keep Celery from repeating a run", CELERY, lambda: any(hasattr(Task, name) for name in ALWAYS_ACKNOWLEDGE)),
    Need("read a crontab", CELERY, lambda: as_written(crontab("*/5"))[0] == "*/5"),
    Need("tell a stopped worker from a crashed run", BILLIARD, lambda: was_told_to_stop() in (True, False)),
)
