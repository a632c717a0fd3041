"""Runs a stored run in the caller's own process: a direct call, eager mode, `jobs run`, a test."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from celery import Task
from psycopg.pq import TransactionStatus

from teei.jobs import db, registry
from teei.jobs.errors import AttemptLost, Refused
from teei.jobs.ledger.claiming import claim_inline
from teei.jobs.ledger.ending import Ending
from teei.jobs.models import Ended
from teei.jobs.worker import process
from teei.jobs.worker.execution import Execution


def run(task: Task, run_id: UUID, *, may_kill: bool = False) -> Any:
    """Return the job's result or raise its error. The caller has seen the failure, so no worker retries it."""
    policy = replace(registry.policy(task.name), attempts=1)
    while True:
        hold = claim_inline(run_id, policy, worker=process.name())
        if hold is None:
            raise Refused(f"{policy.name} cannot start here: a worker has this run, or another one is under way.")
        execution = Execution(hold, policy)
        execution.begin(may_kill=may_kill)
        try:
            result = execution.perform(task)
        finally:
            ending = execution.ending or Ending(Ended.LOST, "Its caller was interrupted.")
            valid = _finish(execution, ending)
        if not valid:
            raise AttemptLost(f"Run {run_id} was cancelled, taken over, or out of time.")
        if ending.how != Ended.CONTINUED:
            return result


def _finish(execution: Execution, ending: Ending) -> bool:
    connection = db.connection()
    raw = connection.connection
    # If the job broke its caller's transaction, the run is rolled back with it, and the job's error is the one to see.
    doomed = connection.needs_rollback or (raw and raw.info.transaction_status == TransactionStatus.INERROR)
    return execution.finish(None if doomed else ending)
