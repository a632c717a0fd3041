"""All that health, the admin and the commands read. Nothing here writes.

These names are the words and the types that reports come in, so that a reader imports nothing else of the engine.
"""

from teei.jobs.ledger.claim import Claim
from teei.jobs.models import AttemptOutcome, Node, Origin, Run, RunOutcome
from teei.jobs.policies.policy import Policy
from teei.jobs.policies.registry import load as load_tasks
from teei.jobs.schedule.clamping import clamped_times

__all__ = ["AttemptOutcome", "Claim", "Node", "Origin", "Policy", "Run", "RunOutcome", "clamped_times", "load_tasks"]
