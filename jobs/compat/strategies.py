"""Celery's strategy: what a worker's main process does with a message before a pool gets it.

It sends `task_received` and an event, drops what is revoked or expired, and waits for the ETA and the rate limit.
"""

import logging
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from celery import Task, signals
from celery.utils.time import maybe_iso8601, maybe_make_aware

from teei.jobs.compat import tracing
from teei.jobs.compat.versions import Optimisation, Range

logger = logging.getLogger("jobs")

SCREENING = Optimisation("hiding messages that do nothing from task_received", Range("celery", "5.4", "5.8"))
REFUNDS = Optimisation("sparing rate limits the messages that do nothing", Range("celery", "5.4", "5.8"))

#: See worker/celery/hooks.py.
OUR_RECEIVERS = 1

_start_strategy = Task.start_strategy


def precede(make_screen: Callable[[Task, Any], Callable[[Mapping[str, Any]], bool]]) -> None:
    """Each connection to the broker calls `make_screen(task, consumer)`. What that says no to is only acknowledged."""

    def start_strategy(task: Task, app: Any, consumer: Any, **options: Any) -> Any:
        handle = _start_strategy(task, app, consumer, **options)
        if REFUNDS.applies and "_limit_move_to_pool" not in vars(consumer):
            Refunds(consumer)
        if not SCREENING.applies:
            return handle
        lets_through, errors = make_screen(task, consumer), consumer.connection_errors

        def screened(message: Any, body: Any, ack: Any, *more: Any, **named: Any) -> Any:
            if lets_through(message.headers or {}):
                return handle(message, body, ack, *more, **named)
            return ack(logger, errors)

        return screened

    Task.start_strategy = start_strategy


def project_listens() -> bool:
    return len(signals.task_received.receivers) > OUR_RECEIVERS


def sends_events(task: Task, consumer: Any) -> bool:
    """Flower turns them on in a worker that is already running."""
    events = consumer.event_dispatcher
    return bool(events and events.enabled and (not events.groups or "task" in events.groups) and task.send_events)


def would_discard(headers: Mapping[str, Any]) -> bool:
    """Whether Celery would announce the message as revoked, in a signal, an event and the result backend."""
    try:
        expires = maybe_iso8601(headers.get("expires"))
    except (TypeError, ValueError):  # Celery will refuse it.
        return False
    return tracing.is_revoked(headers.get("id", "")) or bool(expires and maybe_make_aware(expires) < datetime.now(UTC))


def has_its_own(task: Task) -> bool:
    """Such a task, as of celery-batches, may never reach the tracer."""
    return task.Strategy != Task.Strategy


class Refunds:
    """Gives a rate limit its token back if the message that spent it did nothing. Only a claim can tell that."""

    def __init__(self, consumer: Any) -> None:
        self._consumer, self._move_to_pool = consumer, consumer._limit_move_to_pool
        self._last_spent: WeakKeyDictionary[Any, object] = WeakKeyDictionary()
        consumer._limit_move_to_pool = self._spend

    def _spend(self, request: Any) -> None:
        if bucket := self._consumer.task_buckets[request.name]:
            token = self._last_spent[bucket] = object()
            request.on_failure = partial(self._ended, request.on_failure, bucket, token)
        self._move_to_pool(request)

    def _ended(self, on_failure: Any, bucket: Any, token: object, info: Any, *args: Any, **kwargs: Any) -> Any:
        if tracing.did_nothing(info):
            self._consumer.call_soon(self._give_back, bucket, token)  # A pool may call this from any thread.
        return on_failure(info, *args, **kwargs)

    def _give_back(self, bucket: Any, token: object) -> None:
        # If another message has had a token since, a refund would let two start closer than the limit allows.
        if self._last_spent.get(bucket) is token:
            bucket._tokens = bucket.capacity
            self._consumer._schedule_bucket_request(bucket)
