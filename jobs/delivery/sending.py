"""Publishes the runs that admission chooses. Any process may: marking a ticket as sent picks one sender."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import groupby
from typing import Any

from django.db import transaction
from kombu import Producer

from teei.jobs import conf, db
from teei.jobs.compat import publishing
from teei.jobs.compat.tasks import this_app
from teei.jobs.delivery import admission, first_sends
from teei.jobs.delivery.broker import BrokerDown, broker
from teei.jobs.delivery.first_sends import Hooks
from teei.jobs.delivery.messages import Message
from teei.jobs.ledger.finish import finish_waiting
from teei.jobs.models import RunOutcome, Ticket
from teei.jobs.policies.policy import Policy

logger = logging.getLogger("jobs")

BATCH = 500
#: After this many messages in a row, plain tasks are published this many at a time.
BURST = 50


def send_ready(most: int = BATCH, hooks: Hooks | None = None, **choice: Any) -> int:
    """Send what admission allows of the `choice`, which is that of `admit`. Returns how many runs it chose."""
    hooks = hooks or Hooks()
    broker.require()
    chosen = admission.admit(most, not_jobs=hooks.stuck, **choice)
    # First those that wait for nobody's hooks.
    try:
        _publish([message for message in chosen if not message.needs_hooks])
    except BrokerDown:
        _take_back([message for message in chosen if message.needs_hooks])
        raise
    _publish(first_sends.store(hooks.make([message for message in chosen if message.needs_hooks])))
    return len(chosen)


def send_due(most: int, hooks: Hooks, heads: admission.Heads, **choice: Any) -> int:
    """`send_ready`, for a thread that asks again and again, and mostly finds that nothing is due."""
    return send_ready(most, hooks, heads=heads, **choice) if heads.any_is_due() or hooks.stuck else 0


def send_now(policy: Policy, *, enqueued_on: str | None = None, most: int = 1) -> None:
    """Send the next run of a job, or fill its lane. A dispatcher would do so within a second, so this never raises.

    Whoever enqueued a run names its queue, and sends only enqueued runs, which need no hooks.
    """
    if not conf.armed():
        return
    enqueued_only = enqueued_on is not None
    try:
        if policy.lane:
            send_ready(lane=policy.lane, enqueued_only=enqueued_only)
        else:
            send_ready(most, lane="", job=policy.name, queue=enqueued_on, enqueued_only=enqueued_only)
    except (BrokerDown, *db.OUTAGE):
        pass
    except Exception:
        logger.exception("A run of %s could not be sent at once, and waits for a dispatcher.", policy.name)


def send_on_commit(policy: Policy, *, enqueued_on: str | None = None, most: int = 1) -> None:
    transaction.on_commit(lambda: send_now(policy, enqueued_on=enqueued_on, most=most), conf.database())


def _publish(messages: list[Message]) -> None:
    if mended := [message.run_id for message in messages if message.send_error]:
        Ticket.objects.filter(pk__in=mended).update(send_error="")
    done, declared = 0, set[str]()
    try:
        for batch in _batches(messages):
            with broker.producer() as producer:
                # These may arrive. A second copy is harmless for a job, but a plain task's worker may not be ours.
                done += len(batch) * batch[0].is_plain
                with publishing.batch(producer) if len(batch) > 1 else nullcontext():
                    for message in batch:
                        _publish_one(producer, message, declared)
            done += len(batch) * (not batch[0].is_plain)
    except BrokerDown:
        _take_back(messages[done:])
        raise


def _batches(messages: list[Message]) -> Iterator[list[Message]]:
    """Nobody knows how much of a failed batch arrived. So plain tasks go alone, and only one is in doubt.

    Deep in a burst, those that this app has go together: a worker of ours will show which of them were lost.
    """
    tasks = this_app().tasks

    def company(numbered: tuple[int, Message]) -> object:
        place, message = numbered
        if not message.is_plain:
            return None
        return place // BURST if place >= BURST and message.policy.watch and message.job in tasks else message.run_id

    for _, together in groupby(enumerate(messages), company):
        yield [message for _, message in together]


def _publish_one(producer: Producer, message: Message, declared: set[str]) -> None:
    try:
        publication, event = message.publication(this_app())
        publication["declare"] = [queue for queue in publication["declare"] if queue.name not in declared]
        producer.publish(**publication, retry=False)
    except Exception as error:
        if isinstance(error, publishing.broker_errors(producer)) and not publishing.is_refusal(error):
            raise
        first_sends.report(message, error)
        return
    declared.update(queue.name for queue in publication["declare"])
    if event:
        this_app().events.Dispatcher(enabled=False).publish("task-sent", event, producer, retry=False)
    if not message.policy.watch:
        finish_waiting(message.run_id, RunOutcome.SENT)


def _take_back(messages: list[Message]) -> None:
    if messages:
        Ticket.objects.filter(pk__in=[message.run_id for message in messages]).update(sent_at=None, sends=0)
