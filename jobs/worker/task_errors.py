"""What asyncio makes of a job's error, turned back into one that says how the attempt ends."""

from asyncio import CancelledError

from teei.jobs.effects import blame
from teei.jobs.errors import GiveUp, RetryLater, Snooze


def as_a_jobs(error: BaseException) -> BaseException:
    if isinstance(error, CancelledError):  # It is no Exception, so Celery would take it for the end of the worker.
        failure = RuntimeError("The job awaited a task that was cancelled, and did not catch the CancelledError.")
        failure.__cause__ = error
        return failure
    if not isinstance(error, ExceptionGroup):
        return error
    leaves = _leaves(error)
    failures = [leaf for leaf in leaves if not isinstance(leaf, Snooze)]
    if steering := [leaf for kind in (GiveUp, RetryLater) for leaf in failures if isinstance(leaf, kind)]:
        return steering[0]
    if len(failures) > 1 and not all(map(blame.is_our_outage, failures)):
        return error
    return (failures or leaves)[0]


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, ExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]
