"""The Celery message for a run, made from what is stored. None of the project's code is asked."""

import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from celery import Celery
from kombu.utils.json import loads

from teei.jobs.compat.ticks import BEAT_HEADER
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy

RUN_HEADER = "teei_run"
#: Its queue, and when it was sent by the database's clock. Workers report how far they have read by it.
SENT_HEADER = "teei_sent"
UNWATCHED_HEADER = "teei_unwatched"
#: See api/tenancy.py.
TENANT_HEADER = "teei_tenant"

#: They belong to one message, and must not be passed on to another.
HEADERS = (RUN_HEADER, SENT_HEADER, UNWATCHED_HEADER, BEAT_HEADER)
#: Fields of the event "task-sent" that hooks can change, and the header that has each.
IN_THE_EVENT = {
    "args": "argsrepr",
    "kwargs": "kwargsrepr",
    "eta": "eta",
    "root_id": "root_id",
    "parent_id": "parent_id",
}


def is_replaceable(headers: Mapping[str, Any]) -> bool:
    """Whether another is sent if this message is lost. A plain task must not depend on an owner."""
    return RUN_HEADER in headers and not headers.get(BEAT_HEADER)


class Defaults(NamedTuple):
    properties: dict[str, Any]
    announces: bool


@lru_cache(1)
def defaults(amqp: Any) -> Defaults:
    """Celery's settings are slow to read, so it too reads these only once."""
    conf = amqp.app.conf
    return Defaults({"serializer": conf.task_serializer, "delivery_mode": 2}, conf.task_send_sent_event)


@dataclass
class Message:
    run_id: UUID
    task_id: UUID
    job: str
    queue: str = ""
    origin: str = ""
    urgent: bool = False
    late_at: datetime | None = None
    retries: int = 0
    sent_at: float = 0
    send_error: str = ""
    options: str | None = None
    context: str | None = None
    #: Not read for an enqueued run, whose hooks have run and whose worker gets them from the claim.
    arguments: str | None = None
    _bare: dict[datetime | None, Any] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def policy(self) -> Policy:
        return registry.policy(self.job)

    @property
    def is_plain(self) -> bool:
        return self.policy.plain and self.arguments is not None

    @property
    def needs_hooks(self) -> bool:
        return self.context is None and self.arguments is not None

    @property
    def our_headers(self) -> dict[str, Any]:
        """Stock beat marks its ticks, and tasks read that; so we mark a plain task's message too."""
        if not self.is_plain:
            return {RUN_HEADER: str(self.run_id)}
        return {
            BEAT_HEADER: True,
            **({RUN_HEADER: str(self.run_id)} if self.policy.watch else {UNWATCHED_HEADER: True}),
        }

    @property
    def celery_options(self) -> dict[str, Any]:
        """What is ours to decide, whatever the row or the call says."""
        if self.is_plain:  # A worker without our apps knows nothing of the ticket, so the message must expire too.
            return {name: value for name, value in (("retries", self.retries), ("expires", self.late_at)) if value}
        hidden = {"argsrepr": f"(run {self.run_id})", "kwargsrepr": "{}"}
        return {"ignore_result": True, "time_limit": None, "soft_time_limit": None, "expires": None, **hidden}

    def bare(self, app: Celery, args: Any, kwargs: Any) -> Any:
        """The headers, properties, body and event that Celery would make, were there no hooks and no options."""
        if self.late_at not in self._bare:  # A first send needs it twice, and it is slow to make.
            self._bare[self.late_at] = app.amqp.as_task_v2(
                str(self.task_id),
                self.job,
                *deepcopy((args, kwargs)),
                reply_to=app.thread_oid,
                create_sent_event=defaults(app.amqp).announces,
                **self.celery_options,
            )
        return self._bare[self.late_at]

    def publication(self, app: Celery) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """The arguments of `Producer.publish`, and the fields of the event "task-sent" if that is wanted."""
        # Release 1 stored no context with an enqueued run, and its options have the same shape.
        context = loads(self.context or self.options or "{}")
        args, kwargs = loads(self.arguments) if self.is_plain else ((), {})
        headers, properties, body, event = self.bare(app, args, kwargs)
        if changed := context.pop("body", None):
            body = (*(body if self.retries else changed)[:2], changed[2]) if self.is_plain else body
        queue = self.queue or app.conf.task_default_queue
        context.pop("queue", None)
        if not (context.get("exchange") and context.get("routing_key")):
            context |= {"exchange": "", "routing_key": queue}
        try:
            declare = [app.amqp.queues[name] for name in context.pop("declare", [queue])]
        except KeyError:
            raise LookupError(f"The queue {queue!r} is not in task_queues.") from None
        headers = {**headers, **(context.pop("headers", None) or {}), **self.our_headers, "id": str(self.task_id)}
        if self.policy.watch:
            headers[SENT_HEADER] = [self.queue, self.sent_at]
        if self.is_plain and self.late_at:
            properties = {**properties, "expiration": max(0, self.late_at.timestamp() - time.time())}
        if event:
            route = {"queue": queue, "exchange": context["exchange"], "routing_key": context["routing_key"]}
            event = {**event, **route, **{field: headers.get(header) for field, header in IN_THE_EVENT.items()}}
        publish = {**defaults(app.amqp).properties, **properties, **context}
        return {"body": body, "headers": headers, "declare": declare, **publish}, event
