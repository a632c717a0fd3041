"""The `@job` decorator. It imports no model, so it can be used before Django is set up."""

import inspect
from collections.abc import Callable, Coroutine, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, overload

from celery import shared_task

from teei.jobs.api.job import Job, OnTheProjectsBase
from teei.jobs.compat.tasks import ALWAYS_ACKNOWLEDGE
from teei.jobs.policies.declaration import Declaration
from teei.jobs.policies.policy import READERS

if TYPE_CHECKING:
    from teei.jobs.api.run import Run

RETRY_OPTIONS = {
    "autoretry_for",
    "default_retry_delay",
    "dont_autoretry_for",
    "max_retries",
    "reject_on_worker_lost",
    "retry_backoff",
    "retry_backoff_max",
    "retry_jitter",
    "retry_kwargs",
    "retry_on_worker_lost",
}

#: The database decides every retry, so Celery must neither requeue nor repeat a message, whatever the app says.
REQUIRED = {
    "bind": True,
    "acks_late": True,
    **ALWAYS_ACKNOWLEDGE,
    "autoretry_for": (),
    "reject_on_worker_lost": False,
    "retry_on_worker_lost": False,
}

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
Seconds = float | timedelta


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate["Run", P], Coroutine[Any, Any, R]], /) -> Job[P, R]: ...

    @overload
    def __call__(self, function: Callable[Concatenate["Run", P], R], /) -> Job[P, R]: ...


class BatchDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[["Run", list[T]], None], /) -> Job[[T], None]: ...

    @overload
    def __call__(self, function: Callable[["Run", list[T]], Sequence[R]], /) -> Job[[T], R]: ...


@overload
def job(function: Callable[Concatenate["Run", P], Coroutine[Any, Any, R]], /, **options: Any) -> Job[P, R]: ...


@overload
def job(function: Callable[Concatenate["Run", P], R], /, **options: Any) -> Job[P, R]: ...


@overload
def job(*, batch: int, **options: Any) -> BatchDecorator: ...


@overload
def job(
    *,
    name: str | None = ...,
    previous_names: str | list[str] | tuple[str, ...] | None = ...,
    time_limit: Seconds | None = ...,
    budget: Seconds | None = ...,
    lease: Seconds | None = ...,
    attempts: int | None = ...,
    backoff: Seconds | None = ...,
    catch_up: Literal["latest", "all"] | None = ...,
    max_late: Seconds | None = ...,
    jitter: Seconds | None = ...,
    overlap: bool | None = ...,
    at_most_once: bool | None = ...,
    drain: int | None = ...,
    batch: None = ...,
    lane: str | None = ...,
    queue: str | None = ...,
    group: str | None = ...,
    deployment: str | None = ...,
    grace: Seconds | None = ...,
    critical_after: int | None = ...,
    max_bytes: int | None = ...,
    **celery_options: Any,
) -> Decorator: ...


def job(function: Callable[..., Any] | None = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Make `function(run, *args, **kwargs)` a job. The options are listed in docs/reference.md."""
    if function is None:
        return lambda function: job(function, name=name, **options)
    if not callable(function):
        raise TypeError(f"@job takes its options by keyword, as in @job(name={function!r}).")

    ours = {option: options.pop(option) for option in READERS if option in options}
    refused = {option: why for option, value in options.items() if (why := _refusal(option, value))}
    passed = {option: value for option, value in options.items() if option not in refused}
    declaration = Declaration(function, name, ours, passed, (*refused.values(), *_unfit(function)))

    # A message queued under a previous name needs a task to receive it. A bad list is named by a check.
    previous = ours.get("previous_names") or ()
    for old_name in previous if isinstance(previous, list | tuple) else [previous]:
        _register(declaration, str(old_name).strip())
    return _register(declaration, name)


def _refusal(option: str, value: Any) -> str | None:
    if option in RETRY_OPTIONS:
        return f"{option} is Celery's way to retry; a job retries by attempts= and backoff=."
    if option == "bind":
        return "bind does not apply: a job's first argument is its run."
    if option in REQUIRED and value != REQUIRED[option]:
        return f"{option} must stay {REQUIRED[option]}."
    return None


def _unfit(function: Callable[..., Any]) -> list[str]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return ["A job is an ordinary or an async function; calling a generator would do no work."]
    try:
        inspect.signature(function).bind_partial("run")
    except TypeError:
        return [f"A job takes its run as the first argument: def {function.__name__}(run)."]
    return []


def _register(declaration: Declaration, name: str | None) -> Any:
    def body(task: Job[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        from teei.jobs.api import calls, tenancy

        tenancy.require(task)
        return calls.call(task, *args, **kwargs)

    for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(body, attribute, getattr(declaration.function, attribute))
    if not body.__name__.isidentifier():  # Celery compiles a `def` of that name, which a lambda's cannot be.
        body.__name__ = "body"
    options = {
        "ignore_result": True,
        "typing": False,  # `enqueue` checks the arguments, against the job's own function.
        **declaration.celery_options,
        **REQUIRED,
        "base": OnTheProjectsBase,
    }
    return shared_task(name=name, declaration=declaration, **options)(body)
