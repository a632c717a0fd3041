"""Celery's tracer: the function that runs one message, with its signals and its base class's handlers."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from weakref import ref

from billiard.einfo import ExceptionInfo
from celery import Task, states
from celery.app import trace
from celery.exceptions import Ignore
from celery.worker import state

from teei.jobs.compat.tasks import CELERY
from teei.jobs.compat.versions import Need

_received: set[int] = set()


def surround(receive: Callable[..., Any]) -> None:
    """Have each message go to `receive(task, tracer, task_id, args, kwargs, request)`, in every pool.

    A worker assigns each task's `__trace__`, again and again, and looks it up for each message.
    """

    def get(task: Task) -> Any:
        tracer = vars(task).get("__trace__")
        return tracer and partial(_once, receive, task, tracer)

    def set(task: Task, tracer: Any) -> None:
        vars(task)["__trace__"] = tracer

    Task.__trace__ = property(get, set)


def _once(receive: Any, task: Task, tracer: Any, task_id: str, args: Any, kwargs: Any, request: Any = None) -> Any:
    """A library that wraps what it reads from `__trace__`, and assigns that, brings a message here twice."""
    if request is None or id(request) in _received:
        return tracer(task_id, args, kwargs, request)
    _received.add(id(request))
    try:
        return receive(task, tracer, task_id, args, kwargs, request)
    finally:
        _received.discard(id(request))


class NothingToDo(Ignore):
    """Ours, as against an `Ignore` that a task raised."""


def ignored() -> Any:
    """What a tracer returns for a message that is to be acknowledged, and no more."""
    try:
        raise NothingToDo
    except Ignore as ignore:
        told = ExceptionInfo(internal=True)
        return trace.trace_ok_t(told, trace.TraceInfo(states.IGNORED, ignore.with_traceback(None)), None, None)


def did_nothing(info: Any) -> bool:
    """Whether what a pool reports to the main process came from `ignored`."""
    return info.type is NothingToDo


def state_of(traced: Any) -> tuple[str, Any]:
    """The state in which a message ended, and the exception if there was one."""
    if traced.info:
        return traced.info.state, traced.info.retval
    return states.SUCCESS, None


def reveal_headers(request: dict[str, Any], names: Iterable[str]) -> None:
    """Make sure that `request.headers` will have those of `names` that the message has.

    If a message has a header called "headers", Celery takes that for all of them. Tracing libraries add one, as did
    sentry-sdk 2 at first. `self.retry()` copies its headers from there.
    """
    if request.get("headers"):
        request["headers"] = {**request["headers"], **{name: request[name] for name in names if name in request}}


def time_limit(task: Task, request: dict[str, Any]) -> float | None:
    """The limit that Celery enforces on a message: its own, or else its task's."""
    hard, _ = request.get("timelimit") or (None, None)
    return hard or task.time_limit


def is_in_hand(fetched: "ref[Any]", *, same_connection: bool) -> bool:
    """Whether a worker is running a request, or will. What it has not started goes with its connection."""
    request = fetched()
    if request is None:
        return False
    return request in state.active_requests or (same_connection and not request.acknowledged)


def is_running(task_id: str) -> bool:
    return any(request.id == task_id for request in list(state.active_requests))


def is_revoked(task_id: str) -> bool:
    return task_id in state.revoked


NEEDS = (
    Need("claim a run before its task starts", CELERY, lambda: "__trace__" in trace.fast_trace_task.__code__.co_names),
    Need("ignore a message", CELERY, lambda: state_of(ignored())[0] == states.IGNORED),
    Need("tell which messages a worker holds", CELERY, lambda: not is_running("") and not is_revoked("")),
)
