"""Which runs may share a message, under `drain` or `batch`."""

import json
from hashlib import sha256
from uuid import UUID

from teei.jobs.policies.policy import Policy
from teei.jobs.policies.tracing_headers import untraced


def kin(policy: Policy, context: str | None, partition: str, priority: int, parent_id: UUID | None) -> str | None:
    """A digest that they have in common. None for a run that needs a message of its own."""
    if not (policy.most_together and context) or ('"body"' in context and "body" in json.loads(context)):
        return None
    in_common = json.dumps([policy.name, untraced(context), partition, priority, str(parent_id)])
    return sha256(in_common.encode()).hexdigest()[:32]
