"""Celery's revoke and terminate commands, which send no signal until they have had their effect."""

from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any

from celery.worker import control, state

from teei.jobs.compat.tasks import CELERY
from teei.jobs.compat.versions import Need


def listen(hear: Callable[..., None]) -> None:
    """Have a worker call `hear(task_ids, terminate, other_arguments)` before it obeys either."""
    if not (obey := getattr(control, "_revoke", None)):
        return  # The worker will refuse to start, and say why.

    def revoke(panel: Any, task_ids: Any, terminate: bool = False, signal: Any = None, **more: Any) -> Any:
        hear(task_ids, terminate, more)
        return obey(panel, task_ids, terminate, signal, **more)

    control._revoke = revoke


@cache
def listen_to_stamps(hear: Callable[[Any], None]) -> None:
    """Have a worker call `hear(request)` before it terminates a task by a stamped header, which revokes no id."""
    from celery.worker.request import Request  # It reads the log level as it is imported, so that must not be early.

    obey = Request.terminate

    def terminate(request: Request, *args: Any, **kwargs: Any) -> None:
        if request.id not in state.revoked:
            hear(request)
        obey(request, *args, **kwargs)

    Request.terminate = terminate


def _is_as_expected() -> bool:
    parameters = list(signature(control._revoke).parameters)
    return "_revoke" in control.revoke.__code__.co_names and parameters[1:4] == ["task_ids", "terminate", "signal"]


NEEDS = (Need("hear of a revoked task", CELERY, _is_as_expected),)
