"""While a job is under test, nothing goes to a broker."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partialmethod
from typing import Any
from unittest import mock

from celery import Celery, uuid
from celery.canvas import Signature

from teei.jobs.api import following
from teei.jobs.compat.publishing import Recorder
from teei.jobs.delivery import sending

messages: list[Signature] = []


def published() -> list[Signature]:
    """The plain Celery tasks that the latest `run_job`, or scenario of `assert_once`, would have published."""
    return list(messages)


@contextmanager
def offline(app: Celery) -> Iterator[None]:
    messages.clear()
    # Eager mode would do a child's work inside its parent's transaction, which no worker does.
    not_eager = {"task_always_eager": False, f"{app.namespace}_TASK_ALWAYS_EAGER": False}
    with (
        mock.patch.dict(app.conf.changes, not_eager),
        mock.patch.object(sending, "send_ready", return_value=0),
        mock.patch.object(following, "HURRIED", True),
        mock.patch.object(Celery, "send_task", partialmethod(_keep, Celery.send_task)),
    ):
        yield


def _keep(app: Celery, real: Any, name: str, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
    if isinstance(options.get("producer"), Recorder):  # A job is being enqueued, which sends nothing.
        return real(app, name, args, kwargs, **options)
    task_id = options.get("task_id") or uuid()
    messages.append(Signature(name, args or (), kwargs or {}, app=app, task_id=task_id))
    return app.AsyncResult(task_id)
