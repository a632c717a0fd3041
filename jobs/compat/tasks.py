"""Celery's tasks, their requests, and the process that runs them."""

from typing import Any

import celery
from billiard import common
from celery import Celery, Task
from celery.app.defaults import DEFAULTS
from celery.app.utils import Settings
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


def was_told_to_stop() -> bool:
    """Whether the SystemExit in this child came from SIGTERM."""
    if hasattr(common, "terminate_handler_fired"):  # Since billiard 4.3.1.
        return common.terminate_handler_fired()
    return common._should_have_exited[0]


def runs_one_at_a_time(worker: Any) -> bool:
    return get_implementation(worker.pool_cls).__module__.rpartition(".")[2] in ("prefork", "solo")


def is_default(app: Celery, setting: str) -> bool:
    return app.conf[setting] == DEFAULTS[setting]


def configure(app: Celery, setting: str, value: Any) -> None:
    """Older versions of Celery prefer the project's CELERY_NAME to a `name` that is assigned later."""
    app.conf[app.conf._to_keys(setting)[0]] = value


def as_written(schedule: crontab) -> tuple[object, ...]:
    """What a crontab was given for its minute, hour, day of month, month and day of week."""
    fields = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
    return tuple(getattr(schedule, f"_orig_{field}") for field in fields)


NEEDS = (
    Need("find the app", CELERY, lambda: isinstance(this_app(), Celery)),
    Need("keep Celery from repeating a run", CELERY, lambda: any(hasattr(Task, name) for name in ALWAYS_ACKNOWLEDGE)),
    Need("change a setting", CELERY, lambda: Settings._to_keys),
    Need("read a crontab", CELERY, lambda: as_written(crontab("*/5"))[0] == "*/5"),
    Need("tell a stopped worker from a crashed run", BILLIARD, lambda: was_told_to_stop() in (True, False)),
)
