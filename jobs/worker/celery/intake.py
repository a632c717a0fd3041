"""A message arrives. If it is a run's, Celery handles it inside an attempt, or not at all."""

import logging
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime
from typing import Any
from uuid import UUID

from celery import Task, states
from django.utils import timezone
from kombu.utils.json import dumps, loads

from teei.jobs import db
from teei.jobs.compat import tracing
from teei.jobs.compat.ticks import BEAT_HEADER, NAME_HEADER
from teei.jobs.delivery.messages import HEADERS, RUN_HEADER
from teei.jobs.ledger.finish import AttemptResult, await_retry
from teei.jobs.models import AttemptOutcome, Run
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.worker import results, stock_beat_ticks
from teei.jobs.worker.attempt import Attempt, Claimant
from teei.jobs.worker.attempting import make_attempt
from teei.jobs.worker.session import KeptSession

logger = logging.getLogger("jobs")

#: Unlike `current`, it stays the same while other runs follow inside its task.
_of_the_message: ContextVar[Attempt | None] = ContextVar("teei_of_the_message", default=None)


class Intake:
    def __init__(self) -> None:
        #: Whether a process runs one task at a time, and so may be killed for it, and keep a connection for the next.
        self.dedicated = False
        self._session = KeptSession()
        self._refused: set[str] = set()

    def receive(
        self, task: Task, trace: Callable[..., Any], task_id: str, args: Any, kwargs: Any, request: dict[str, Any]
    ) -> Any:
        """Stands around Celery's tracer, so a message that does nothing reaches no signal and no base class."""
        if RUN_HEADER not in request:
            if not request.get("retries") and _is_stock_tick(task, request):
                return tracing.ignored()
            return trace(task_id, args, kwargs, request)
        policy = _policy(task, request)
        if self.leaves_to_others(policy, request):
            return tracing.ignored()
        tracing.reveal_headers(request, (*HEADERS, NAME_HEADER))
        traced = None

        def perform(attempt: Attempt) -> None:
            nonlocal traced
            try:
                call = (args, kwargs) if policy.plain else _arguments(attempt)
            except Exception as error:
                attempt.result = results.of_error(error)
                raise
            token = _of_the_message.set(attempt)
            try:
                traced = trace(task_id, *call, request)
            finally:
                _of_the_message.reset(token)
            attempt.result = attempt.result or _result(attempt, *tracing.state_of(traced))

        session = self._session if self.dedicated else KeptSession()
        claimant = Claimant(request["hostname"], task_id, request.get("retries") or 0, self.dedicated, session)
        try:
            make_attempt(UUID(request[RUN_HEADER]), policy, claimant, perform)
        finally:
            if not self.dedicated:
                session.close()
        return traced or tracing.ignored()

    def leaves_to_others(self, policy: Policy, headers: Mapping[str, Any]) -> bool:
        if policy.refusal and policy.name not in self._refused:
            self._refused.add(policy.name)
            logger.warning("%s Its runs wait for a worker that may run them.", policy.refusal)
        # A job's message has no arguments. Code in which it is still a plain task leaves it to newer workers.
        return bool(policy.refusal) or (policy.plain and not headers.get(BEAT_HEADER))


intake = Intake()


def publishing(headers: dict[str, Any], body: Any) -> None:
    """A task is about to publish a message that has a run's id."""
    attempt = _of_the_message.get()
    if not attempt or headers[RUN_HEADER] != str(attempt.claim.run_id):
        return
    if headers["retries"] <= attempt.claimant.retries:  # It merely passes its headers on to another task.
        for name in HEADERS:
            headers.pop(name, None)
    # It is `self.retry()`, whose message may arrive at once. Inside a transaction, this would be rolled back.
    elif not db.connection().in_atomic_block:
        _await_retry(attempt, datetime.fromisoformat(headers["eta"]) if headers.get("eta") else 0)
        Run.objects.filter(pk=attempt.claim.run_id).update(arguments=dumps(body[:2]))


def _await_retry(attempt: Attempt, when: datetime | float) -> None:
    wait = (when - timezone.now()).total_seconds() if isinstance(when, datetime) else when
    await_retry(attempt.claim, retries=attempt.claimant.retries + 1, expected_in=wait)
    attempt.is_stored = True


def _policy(task: Task, request: dict[str, Any]) -> Policy:
    policy = registry.policy(task.name)
    if policy.plain and not policy.time_limit and (celery_limit := tracing.time_limit(task, request)):
        return replace(policy, time_limit=celery_limit + registry.HEAD_START)
    return policy


def _arguments(attempt: Attempt) -> Any:
    """As the hooks left them, so that the base class finds what it put there."""
    context = attempt.claim.context or ""
    changed = '"body"' in context and loads(context).get("body")
    return changed[:2] if changed else loads(attempt.claim.arguments)


def _result(attempt: Attempt, state: str, value: Any) -> AttemptResult | None:
    """By Celery's account: of a plain task, or of a job whose function was never reached."""
    if state == states.RETRY:
        if not attempt.is_stored:
            with attempt.claimant.session.for_the_ledger():
                _await_retry(attempt, value.when or 0)
        return None
    if state in (states.SUCCESS, states.IGNORED):
        return attempt.success()
    if state == states.REJECTED and value.requeue:
        return AttemptResult(AttemptOutcome.INTERRUPTED, "It rejected its message.")
    return results.of_error(value)


def _is_stock_tick(task: Task, request: dict[str, Any]) -> bool:
    try:
        return stock_beat_ticks.suppress(task, request)
    except db.OUTAGE:
        db.disconnect()
        return False
