"""Runs a stored run in the caller's own process: a direct call, eager mode, `jobs run`, a test."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from teei.jobs.delivery import stops
from teei.jobs.errors import AttemptLost, Refused, Waiting
from teei.jobs.ledger import stop
from teei.jobs.models import AttemptOutcome
from teei.jobs.policies.policy import Policy
from teei.jobs.worker.attempt import Attempt, Claimant
from teei.jobs.worker.attempting import make_attempt
from teei.jobs.worker.storing import is_doomed


class Taken(Refused):
    """The run could not be claimed."""


def run_inline(run_id: UUID, policy: Policy, claimant: Claimant, work: Callable[[Attempt], Any]) -> Any:
    """Return the job's result or raise its error, or `Waiting` if it goes on later."""
    values: list[Any] = []
    while attempt := make_attempt(run_id, policy, claimant, lambda attempt: values.append(work(attempt))):
        result = attempt.result
        if not (attempt.is_stored and result):
            raise AttemptLost(f"Run {run_id} was cancelled, taken over, or out of time.")
        if result.waiting:
            raise result.waiting
        if result.how == AttemptOutcome.CONTINUED:
            continue
        if result.how == AttemptOutcome.STOPPED or (not is_doomed() and stop.is_stopped(run_id)):
            stops.carry_out()
            raise Waiting("stop", "It ends once its children have.")
        return values[-1]
    raise Taken(f"{policy.name} cannot start here: a worker has this run, or another one is under way.")
