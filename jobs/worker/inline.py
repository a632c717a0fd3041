"""Runs a stored run in the caller's own process: a direct call, eager mode, `jobs run`, a test."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from uuid import UUID

from teei.jobs.errors import AttemptLost, Refused
from teei.jobs.models import AttemptOutcome
from teei.jobs.policies.policy import Policy
from teei.jobs.worker import process
from teei.jobs.worker.attempt import Attempt, Claimant, make_attempt


def run_inline(run_id: UUID, policy: Policy, work: Callable[[Attempt], Any], *, may_kill: bool = False) -> Any:
    """Return the job's result or raise its error. The caller has seen the failure, so no worker retries it."""
    policy, claimant = replace(policy, attempts=1), Claimant(process.name(), may_kill=may_kill)
    values: list[Any] = []
    while attempt := make_attempt(run_id, policy, claimant, lambda attempt: values.append(work(attempt))):
        if not attempt.is_stored:
            raise AttemptLost(f"Run {run_id} was cancelled, taken over, or out of time.")
        if not attempt.result or attempt.result.how != AttemptOutcome.CONTINUED:
            return values[-1]
    raise Refused(f"{policy.name} cannot start here: a worker has this run, or another one is under way.")
