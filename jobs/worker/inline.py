"""Runs a stored run in the caller's own process: a direct call, eager mode, `jobs run`, a test."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from celery import Task
from psycopg.pq import TransactionStatus

from teei.jobs import db
from teei.jobs.errors import AttemptLost, Refused
from teei.jobs.ledger.claim import claim_inline
from teei.jobs.ledger.finish import AttemptResult
from teei.jobs.models import AttemptOutcome
from teei.jobs.policies import registry
from teei.jobs.worker import process
from teei.jobs.worker.attempt import Attempt


def run(task: Task, run_id: UUID, *, may_kill: bool = False) -> Any:
    """Return the job's result or raise its error. The caller has seen the failure, so no worker retries it."""
    policy = replace(registry.policy(task.name), attempts=1)
    while True:
        claim = claim_inline(run_id, policy, worker=process.name())
        if claim is None:
            raise Refused(f"{policy.name} cannot start here: a worker has this run, or another one is under way.")
        attempt = Attempt(claim, policy)
        attempt.begin(may_kill=may_kill)
        try:
            result = attempt.perform(task)
        finally:
            ending = attempt.ending or AttemptResult(AttemptOutcome.LOST, "Its caller was interrupted.")
            valid = _finish(attempt, ending)
        if not valid:
            raise AttemptLost(f"Run {run_id} was cancelled, taken over, or out of time.")
        if ending.how != AttemptOutcome.CONTINUED:
            return result


def _finish(attempt: Attempt, ending: AttemptResult) -> bool:
    connection = db.connection()
    raw = connection.connection
    # If the job broke its caller's transaction, the run is rolled back with it, and the job's error is the one to see.
    doomed = connection.needs_rollback or (raw and raw.info.transaction_status == TransactionStatus.INERROR)
    return attempt.finish(None if doomed else ending)
