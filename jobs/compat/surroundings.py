"""What Django, asgiref and Celery keep for each thread."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import Context
from copy import copy
from typing import Any

from asgiref import sync
from celery import _state
from django.db.backends.base.base import BaseDatabaseWrapper

#: Django's backends add these to a connection only once it is used.
SET_LATER = {"isolation_level", "operators", "pattern_ops"}


def moves_search_path(connection: Any) -> bool:
    """Whether its backend prepares each cursor, which is how a library keeps a schema for each tenant."""
    return type(connection)._cursor is not BaseDatabaseWrapper._cursor  # type: ignore[attr-defined]


def copy_backend_state(source: Any, target: Any) -> None:
    """Give an unopened connection what a backend, or the project, keeps on another beyond Django's own attributes."""
    djangos = next(kind for kind in type(source).__mro__ if kind.__module__.startswith("django."))
    own = {*vars(djangos(source.settings_dict, source.alias)), *dir(djangos), *SET_LATER}
    for name, value in list(vars(source).items()):
        if name not in own and not _belongs_to(source, value):
            vars(target)[name] = copy(value) if type(value) in (list, dict, set) else value
    target.settings_dict = source.settings_dict
    target.close()  # So that the backend forgets what it has told the other's session.


def likeness(connection: Any) -> Any:
    """An unopened connection that is in the same tenant."""
    target = connection.copy()
    copy_backend_state(connection, target)
    return target


def _belongs_to(connection: Any, value: Any) -> bool:
    """A helper or a method that would go on using that connection."""
    held = [value, getattr(value, "__self__", None), *getattr(value, "__dict__", {}).values()]
    return any(each is not None and (each is connection or each is connection.connection) for each in held)


def adopt(context: Context) -> None:
    """Take over its variables as `sync_to_async` does (asgiref 3.8 to 3.x), since a `Local` hides from a mere copy."""
    sync._restore_context(context)


def send_sync_calls_to(executor: Executor) -> None:
    """Where `sync_to_async` runs a function, for this task and those that it starts. `async_to_sync` does the same."""
    sync.AsyncToSync.executors.current = executor


def running_task() -> tuple[Any, Any]:
    task = _state.get_current_worker_task()
    return task, task and task.request


@contextmanager
def as_running(task: Any, request: Any) -> Iterator[None]:
    """Publish hooks read `current_task.request`, to pass its headers on."""
    if task is None:
        yield
        return
    _state.push_current_task(task)
    task.push_request(**vars(request))
    try:
        yield
    finally:
        task.pop_request()
        _state.pop_current_task()
