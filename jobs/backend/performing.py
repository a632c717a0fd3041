"""One attempt of a task: Django's context and signals around its function."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from asgiref.sync import iscoroutinefunction
from django.dispatch import Signal, receiver
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils.json import normalize_json

from teei.jobs import signals
from teei.jobs.backend import results
from teei.jobs.compat.tasks import this_app
from teei.jobs.effects import blame
from teei.jobs.errors import AttemptLost, GiveUp
from teei.jobs.ledger.claim import Claim
from teei.jobs.models import Origin
from teei.jobs.text import summary
from teei.jobs.worker.attempt import Attempt, current
from teei.jobs.worker.results import as_json, head_traceback


class Performed(NamedTuple):
    """Kept with its claim, from the end of a task's function until that end is stored."""

    task: Task
    error: Exception | None = None


def perform(task: Task, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    attempt = current.get()
    assert attempt
    attempt.require_alone("Django's task API")
    with blame.ours():
        result = _result(attempt.claim, task)
    if attempt.claim.inline and attempt.claim.origin == Origin.ENQUEUE and this_app().conf.task_always_eager:
        unstarted: dict[str, Any] = {"started_at": None, "last_attempted_at": None, "worker_ids": []}
        _send(task_enqueued, replace(result, status=TaskResultStatus.READY, **unstarted))
    _send(task_started, result)
    context: list[Any] = [TaskContext(task_result=result)] if task.takes_context else []
    try:
        function = task.func if iscoroutinefunction(task.func) else task.call  # Which would start a loop of its own.
        value = _storable(attempt.perform(function, [*context, *args], kwargs), attempt)
    except Exception as error:
        head_traceback(error, results.path_of(type(error)))
        vars(attempt.claim)["performed"] = Performed(task, error)
        raise
    vars(attempt.claim)["performed"] = Performed(task)
    return value


def _storable(value: Any, attempt: Attempt) -> Any:
    """A job's result would be dropped, but Django has no success without one. To try again would repeat the work."""
    try:
        value = normalize_json(value)
        if trouble := as_json(value, attempt.policy)[1]:
            raise ValueError(trouble)
    except (TypeError, ValueError, RecursionError) as error:
        failure = GiveUp(f"The task returned, but its result cannot be stored ({summary(error)}). Return small JSON.")
        head_traceback(failure, results.path_of(type(error)))
        raise failure from error
    return value


@receiver(signals.attempt_ended)
def _announce_the_end(claim: Claim, outcome: str | None, **_: Any) -> None:
    """Only for this process's own attempt: the project's receivers must not hold up a lookout or an operator."""
    if (performed := vars(claim).pop("performed", None)) and outcome:
        with _outside_the_attempt():
            _send(task_finished, _result(claim, performed.task), performed.error)


@contextmanager
def _outside_the_attempt() -> Iterator[None]:
    """It is over, so its fence would refuse whatever a receiver enqueues."""
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)


def _result(claim: Claim, task: Task) -> TaskResult:
    if not (run := results.read(claim.run_id)):
        raise AttemptLost(f"Run {claim.run_id} has been deleted.")
    return results.of(run, task)


def _send(signal: Signal, result: TaskResult, handling: Exception | None = None) -> None:
    """Django's own receiver logs the traceback of the error that is being handled."""
    if handling is None:
        signal.send_robust(type(result.task.get_backend()), task_result=result)
        return
    try:
        raise handling
    except Exception:
        _send(signal, result)
