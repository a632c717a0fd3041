"""A run that an operator starts inside a tenant passes the hooks there and then: no later sender knows the tenant."""

import json
from uuid import UUID

from teei.jobs.api import tenancy
from teei.jobs.db import tenants
from teei.jobs.delivery import first_sends
from teei.jobs.delivery.messages import TENANT_HEADER, Message
from teei.jobs.errors import Refused
from teei.jobs.ledger.open import Draft
from teei.jobs.models import Run, Ticket


def keep_operators(draft: Draft) -> None:
    """A periodic task with headers is left as its slots are, since those may name another tenant."""
    if not draft.options.get("headers") and tenants.current():
        tenancy.mark(draft.id)
        _pass_hooks(draft.id)


def refusal(run: Run) -> str:
    """Why it cannot be retried from here, if it cannot."""
    if (tenant := _tenant_of(run)) and tenants.current() != tenant:
        return f"That run was started by hand in the tenant {tenant!r}. Retry it from inside that tenant."
    return ""


def keep_its_own(run: Run) -> None:
    if reason := refusal(run):
        raise Refused(reason)
    if _tenant_of(run):
        _pass_hooks(run.pk)


def _tenant_of(run: Run) -> str | None:
    return ((run.options or {}).get("headers") or {}).get(TENANT_HEADER)


def _pass_hooks(run_id: UUID) -> None:
    ticket = Ticket.objects.select_related("run").get(pk=run_id)
    run, task_id = ticket.run, ticket.message_id or run_id
    message = Message(run_id, task_id, run.job, options=json.dumps(run.options), arguments=run.arguments)
    first_sends.make_here(message)
