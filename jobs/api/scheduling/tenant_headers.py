"""A slot has no caller. So a row that is set inside a tenant keeps the headers that a call from there would get."""

import json
from typing import Any

from kombu.utils.json import dumps, loads

from teei.jobs.db import tenants
from teei.jobs.delivery import context, locks
from teei.jobs.delivery.messages import Message
from teei.jobs.models import Run
from teei.jobs.models.runs import run_id
from teei.jobs.policies.tracing_headers import without_tracing
from teei.jobs.schedule import rows
from teei.jobs.schedule.rows import Fields


def for_row(fields: Fields) -> Fields:
    """The field to add to these, if any."""
    if not tenants.current():
        return {}
    added = _from_hooks(fields["task"], f"[{fields['args']},{fields['kwargs']}]")
    return {"headers": rows.canonical(dumps({**_stored(fields), **without_tracing(added)}))}


def _stored(fields: Fields) -> dict[str, Any]:
    try:
        return {**json.loads(fields.get("headers", "{}"))}
    except (TypeError, ValueError):  # Somebody broke them, and now they are mended.
        return {}


def _from_hooks(job: str, arguments: str) -> dict[str, Any]:
    message = Message(imagined := run_id(), imagined, job)
    args, kwargs = loads(arguments)
    try:
        made = context.capture(message, args, kwargs, {})
    except (context.Declined, context.SentAlready):
        made = context.capture(message, args, kwargs, {}, base=False)
    else:
        locks.free(Run(id=imagined, job=job, arguments=arguments, context=made.text, reason="It was only scheduled."))
    return made.options.get("headers", {})
