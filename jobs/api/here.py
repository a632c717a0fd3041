"""A stored run of a job, in the caller's own process."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from celery import Task

from teei.jobs.api import performing, tenancy
from teei.jobs.api.following import Follower, is_hurried
from teei.jobs.effects.sweeps import progress_bar
from teei.jobs.policies import registry
from teei.jobs.worker import process
from teei.jobs.worker.attempt import Attempt, Claimant
from teei.jobs.worker.inline import run_inline


def run(task: Task, run_id: UUID, *, may_kill: bool = False) -> Any:
    """Return its result or raise its error, at the end of its flow if it has one."""
    tenancy.mark(run_id)
    follower = follower_of(task, run_id, may_kill=may_kill)
    result = follower.to_its_end()
    if is_hurried():
        follower.see_to_the_rest()
    return result


def follower_of(task: Task, run_id: UUID, *, may_kill: bool = False) -> Follower:
    def turn() -> Any:
        # The caller sees a failure, so no worker retries it.
        policy = replace(registry.policy(task.name), attempts=1)
        return run_inline(run_id, policy, Claimant(process.name(), may_kill=may_kill), work)

    def help_with(job: str, child: UUID) -> Any:
        claimant = Claimant(process.name(), may_kill=may_kill, in_turn=not is_hurried())
        with progress_bar.shown_on(None):  # The flow has one bar for them all.
            return run_inline(child, registry.policy(job), claimant, work)

    def work(attempt: Attempt) -> Any:
        its = task if attempt.claim.run_id == run_id else task.app.tasks[attempt.claim.job]
        return performing.alone(its, attempt)

    return Follower(run_id, turn, help_with)
