"""While a job is under test, nothing goes to a broker."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from celery import Celery, uuid
from celery.canvas import Signature

from teei.jobs.delivery import dispatch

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
        mock.patch.object(dispatch, "offer", return_value=0),
        mock.patch.object(Celery, "send_task", _keep),
    ):
        yield


def _keep(app: Celery, name: str, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
    task_id = options.get("task_id") or uuid()
    messages.append(Signature(name, args or (), kwargs or {}, app=app, task_id=task_id))
    return app.AsyncResult(task_id)
