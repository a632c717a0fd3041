"""Celery's revoke and terminate commands, which send no signal until they have had their effect."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from celery.worker import control

from teei.jobs.compat.tasks import CELERY
from teei.jobs.compat.versions import Need


def listen(hear: Callable[..., None]) -> None:
    """Have a worker call `hear(task_ids, terminate, other_arguments)` before it obeys either."""
    if not (obey := getattr(control, "_revoke", None)):
        return  # The worker will refuse to start, and say why.

    def revoke(state: Any, task_ids: Any, terminate: bool = False, signal: Any = None, **more: Any) -> Any:
        hear(task_ids, terminate, more)
        return obey(state, task_ids, terminate, signal, **more)

    control._revoke = revoke


def _is_as_expected() -> bool:
    parameters = list(signature(control._revoke).parameters)
    return "_revoke" in control.revoke.__code__.co_names and parameters[1:4] == ["task_ids", "terminate", "signal"]


NEEDS = (Need("hear of a revoked task", CELERY, _is_as_expected),)
