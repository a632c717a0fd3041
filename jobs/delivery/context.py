"""The project's hooks run once for a run: its routers, the task's base class and the publish signals.

They get a real `apply_async`, whose producer only records. What they added to a bare message is the run's context.
"""

import logging
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from celery import Celery, Task, states
from celery.app.routes import MapRoute
from celery.result import AsyncResult, EagerResult
from kombu.transport.virtual.exchange import TopicExchange
from kombu.utils.json import dumps, loads

from teei.jobs.compat.publishing import Recorder, hearers
from teei.jobs.compat.tasks import this_app
from teei.jobs.compat.ticks import NAME_HEADER
from teei.jobs.delivery.messages import HEADERS, TENANT_HEADER, Message, defaults
from teei.jobs.ledger.open import Draft
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.policies.routing import chosen_queue, goes_by_default

logger = logging.getLogger("jobs")

#: Each sender, or each send, has its own.
HEADERS_OF_A_SEND = ("origin", "expires", "retries")
OPTIONS_OF_A_SEND = ("retry", "retry_policy", "timeout", "confirm_timeout", "reply_to", "expiration")
#: The ledger decides when a job's run starts and how long it may take.
NOT_FOR_A_JOB = ("eta", "timelimit", "argsrepr", "kwargsrepr")
ROUTE = ("queue", "exchange", "routing_key", "declare")
#: See worker/celery/hooks.py.
OUR_RECEIVERS = 1


class Declined(Exception):
    """The base class refused, or answered with another task's result, as one does that finds its lock taken."""


class SentAlready(Exception):
    """The base class took the message elsewhere: to a producer of its own, to `on_commit`, or to eager mode."""


@dataclass(frozen=True)
class Context:
    queue: str
    #: As it is stored.
    text: str
    #: What a sender of release 1 can pass on.
    options: dict[str, Any]
    expires: datetime | None


def leaves_a_trace(policy: Policy) -> bool:
    """Whether the project could notice that the hooks were run for a run that was then not stored."""
    has_router = not all(isinstance(router, MapRoute) for router in this_app().amqp.routes)
    has_own_sender = sum("send_task" in vars(base) for base in type(this_app()).__mro__) > 1
    return policy.may_lock_when_sent or has_router or has_own_sender or hearers(policy.name) > OUR_RECEIVERS


def capture(message: Message, args: Any, kwargs: Any, options: dict[str, Any], *, base: bool = True) -> Context:
    """Run the hooks, with or without the base class. Whatever they raise is raised."""
    app, recorder = this_app(), Recorder(this_app())
    task, task_id = app.tasks.get(message.job), str(message.task_id)
    asked = {
        **options,
        **message.celery_options,
        **({"queue": queue} if (queue := chosen_queue(message.policy, options)) else {}),
        "headers": {**(options.get("headers") or {}), **message.our_headers},
        "task_id": task_id,
        "producer": recorder,
        "add_to_parent": False,
    }
    is_eager = app.conf.task_always_eager
    if task and message.is_plain and is_eager:
        _run_eagerly(task, args, kwargs, {**asked, "producer": None})
    bare = message.bare(app, args, kwargs)  # First, since a hook may change the arguments in place.
    with recorder.borrowed:
        if not (task and base) or is_eager:
            result = app.send_task(message.job, args, kwargs, **asked)
        else:
            result = (task.apply_base if registry.is_job(task) else task.apply_async)(args, kwargs, **asked)
    if recorder.message:
        return _added(app, message, bare, recorder.message)
    if _was_declined(result, task_id):
        raise Declined
    # A first send has no commit and no request to wait for, so no message and no result mean no.
    if message.needs_hooks and not (isinstance(result, AsyncResult) or is_eager):
        raise Declined
    raise SentAlready


def _run_eagerly(task: Task, args: Any, kwargs: Any, options: dict[str, Any]) -> NoReturn:
    """An error may be the task's own, under `task_eager_propagates`. To try again would run it again."""
    try:
        result = task.apply_async(args, kwargs, **options)
    except Exception:
        logger.exception("%s raised in eager mode.", task.name)
        raise SentAlready from None
    raise Declined if _was_declined(result, options["task_id"]) else SentAlready


def _was_declined(result: Any, task_id: str) -> bool:
    is_rejected = isinstance(result, EagerResult) and result.state == states.REJECTED
    return is_rejected or (isinstance(result, AsyncResult) and result.id != task_id)


def _added(app: Celery, message: Message, bare: Any, made: dict[str, Any]) -> Context:
    body, declared, made_headers = made.pop("body"), made.pop("declare") or (), made.pop("headers")
    ours = (*HEADERS_OF_A_SEND, *message.our_headers, *(() if message.is_plain else NOT_FOR_A_JOB))
    headers = {name: value for name, value in made_headers.items() if name not in ours}
    headers = {name: value for name, value in headers.items() if value != bare.headers.get(name, ...)}
    usual = {**bare.properties, **defaults(app.amqp).properties}
    unwanted = (*OPTIONS_OF_A_SEND, *(() if message.is_plain else NOT_FOR_A_JOB))
    added = {name: value for name, value in made.items() if name not in unwanted and value is not None}
    added = {name: value for name, value in added.items() if value != usual.get(name)}

    exchange = added["exchange"] = getattr(made["exchange"], "name", made["exchange"])
    queue = _destination(app, exchange, made["routing_key"]) if exchange else made["routing_key"]
    if exchange and message.policy.watch and is_fanout(app, made["exchange"]):
        _warn_of_fanout(message.job)
    if not exchange:
        del added["exchange"], added["routing_key"]
    if (declare := [each.name for each in declared if each.name in app.amqp.queues]) != [queue]:
        added["declare"] = declare
    if [list(body[0]), *body[1:]] != [list(bare.body[0]), *bare.body[1:]]:
        added["body"] = body
    options: dict[str, Any] = {name: added[name] for name in ("exchange", "routing_key", "priority") if name in added}
    if headers:
        added["headers"] = headers
    if custom := {name: value for name, value in headers.items() if name not in bare.headers}:
        options["headers"] = custom
    expires = made_headers.get("expires") if message.is_plain else None
    return Context(queue, dumps({"queue": queue, **added}), options, expires and datetime.fromisoformat(expires))


def heritage(context: str | None) -> dict[str, Any]:
    """What children take over from a run with this context: its route, and the headers that are not Celery's own."""
    if not (parents := loads(context or "{}")):
        return {}
    not_theirs = {*this_app().amqp.as_task_v2("", "").headers, NAME_HEADER, TENANT_HEADER, *HEADERS}
    headers = {name: value for name, value in (parents.get("headers") or {}).items() if name not in not_theirs}
    return {"headers": headers, "route": {name: parents[name] for name in ROUTE if name in parents}}


def inherited(draft: Draft, heritage: dict[str, Any]) -> tuple[str, str, dict[str, Any]]:
    """A child's context, queue and options. Its own hooks and its own route come first."""
    own, options = loads(draft.context), dict(draft.options)
    if heritage["headers"]:
        own["headers"] = {**heritage["headers"], **own.get("headers", {})}
        options["headers"] = {**heritage["headers"], **options.get("headers", {})}
    if "queue" in heritage["route"] and "exchange" not in own and goes_by_default(draft.policy, draft.queue):
        own = {**{name: value for name, value in own.items() if name not in ROUTE}, **heritage["route"]}
    return dumps(own), own["queue"], options


def is_fanout(app: Celery, exchange: Any) -> bool:
    """`exchange` is one, or the name of one."""
    if isinstance(exchange, str):
        bound = (binding.exchange for queue in list(app.amqp.queues.values()) for binding in queue.bindings or [queue])
        return any(each is not None and each.name == exchange and each.type == "fanout" for each in bound)
    return getattr(exchange, "type", None) == "fanout"


@cache
def _warn_of_fanout(job: str) -> None:
    """A check says so too, but it cannot know of a row that is made later."""
    logger.warning(
        "%s goes to a fanout exchange, but only one worker will run it. For all to, it must be a plain task with "
        "{'watch': False} in JOBS_TASKS.",
        job,
    )


def _destination(app: Celery, exchange: str, routing_key: str) -> str:
    """The queue that a named exchange delivers to. One that Celery makes on demand is bound by its own name."""
    for name, queue in list(app.amqp.queues.items()):
        for binding in queue.bindings or [queue]:
            if binding.exchange is None or binding.exchange.name != exchange:
                continue
            pattern = binding.exchange.type == "topic" and TopicExchange(None).key_to_pattern(binding.routing_key)
            matches = re.match(pattern, routing_key) if pattern else binding.routing_key == routing_key
            if matches or binding.exchange.type == "fanout":
                return name
    return routing_key
