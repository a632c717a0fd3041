"""Around a task's body in a worker: claim its run before, store its ending after. Jobs and plain tasks alike."""

import logging
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from celery import Task, states
from celery.exceptions import Ignore
from django.utils import timezone
from kombu.utils.json import dumps

from teei.jobs import db
from teei.jobs.compat import tasks
from teei.jobs.db.outage import Outage
from teei.jobs.delivery.messages import BEAT_HEADER, HEADERS, RUN_HEADER
from teei.jobs.delivery.sending import ring
from teei.jobs.ledger import claim as claiming
from teei.jobs.ledger.claim import Claim
from teei.jobs.ledger.finish import AttemptResult, await_retry
from teei.jobs.models import AttemptOutcome, Run
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.worker import stock_beat_ticks
from teei.jobs.worker.attempt import Attempt, failure
from teei.jobs.worker.session import Session

logger = logging.getLogger("jobs")

#: Celery's own limit and ours both apply. Whichever should fire first is given this head start.
HEAD_START = 3


@dataclass
class Intake:
    #: Whether a process runs one task at a time, and so may be killed for it and may keep a connection for the next.
    dedicated: bool = False

    def __post_init__(self) -> None:
        self._session = Session()
        self._outage = Outage("claim runs")
        self._refused: set[str] = set()

    def before(self, task: Task) -> None:
        """Raises `Ignore` if the message must do nothing."""
        request = task.request
        headers = tasks.reveal_headers(request, HEADERS)
        if request.is_eager or request.get("teei_execution"):
            return
        if RUN_HEADER not in headers:
            if not request.retries and self._is_stray(task, headers):
                raise Ignore
            return
        policy = self._policy(task)
        # A job's message has no arguments. Code in which it is still a plain task leaves it to newer workers.
        if self._refuses(policy) or (policy.plain and BEAT_HEADER not in headers):
            raise Ignore
        if not (claim := self._claim(UUID(headers[RUN_HEADER]), policy, request)):
            self._session.suspend()
            raise Ignore
        request.teei_execution = Attempt(claim, policy)
        request.teei_execution.begin(may_kill=self.dedicated)

    def after(self, task: Task, state: str | None, value: Any) -> None:
        attempt = task.request.__dict__.pop("teei_execution", None)
        if attempt is None:
            return
        claim = attempt.claim
        ending = None if task.request.get("teei_retrying") else self._ending(attempt, task, state, value)
        self._session.clean(with_outcome=ending is not None and ending.how == AttemptOutcome.SUCCEEDED)
        attempt.finish(ending)
        if claim.lane or claim.exclusive or (ending and ending.how == AttemptOutcome.CONTINUED):
            ring(claim.lane, run_id=claim.run_id, cursor_id=claim.cursor_id if claim.exclusive else None)
        self._session.suspend()

    def retrying(self, task: Task, headers: dict[str, Any], body: Any) -> None:
        """`self.retry()` is about to publish. Its message may arrive at once, so the run must be free by then."""
        attempt = task.request.get("teei_execution")
        if not attempt or headers.get(RUN_HEADER) != str(attempt.claim.run_id):
            return
        if headers["retries"] <= task.request.retries:  # A task that merely passes its headers on to another.
            del headers[RUN_HEADER]
            headers.pop(BEAT_HEADER, None)
            return
        if db.connection().in_atomic_block:  # It is about to roll back. `after` does this instead.
            return
        wait = (datetime.fromisoformat(headers["eta"]) - timezone.now()).total_seconds() if headers.get("eta") else 0
        self._await_retry(attempt.claim, task, wait)
        Run.objects.filter(pk=attempt.claim.run_id).update(arguments=dumps(body[:2]))

    def _await_retry(self, claim: Claim, task: Task, wait: float) -> None:
        ending = AttemptResult(AttemptOutcome.FAILED, "It called self.retry().")
        await_retry(claim, ending, retries=task.request.retries + 1, expected_in=max(wait, 0))
        task.request.teei_retrying = True

    def _ending(self, attempt: Attempt, task: Task, state: str | None, value: Any) -> AttemptResult | None:
        if attempt.ending:
            return attempt.ending
        if state == states.RETRY:
            when = value.when or 0
            wait = (when - timezone.now()).total_seconds() if isinstance(when, datetime) else when
            self._await_retry(attempt.claim, task, wait)
            return None
        if state in (states.SUCCESS, states.IGNORED):
            return attempt.success()
        if state == states.REJECTED and value.requeue:
            return AttemptResult(AttemptOutcome.INTERRUPTED, "It rejected its message.")
        if state is not None:
            return failure(value)
        # SystemExit: from the job itself, from Celery's time limit, or because the worker was told to stop.
        out_of_time = attempt.elapsed > (attempt.policy.time_limit or float("inf")) - HEAD_START - 1
        repeatable = not attempt.policy.plain or attempt.claim.lost_attempts > 1
        if attempt.policy.plain and out_of_time:
            return AttemptResult(AttemptOutcome.TIMED_OUT, "Cut off at its time limit.")
        if tasks.was_told_to_stop() and repeatable:
            return AttemptResult(AttemptOutcome.INTERRUPTED, "Its worker was told to stop.")
        return attempt.cut_off()

    def _policy(self, task: Task) -> Policy:
        policy = registry.policy(task.name)
        if policy.plain and not policy.time_limit and (celery_limit := tasks.time_limit(task)):
            return replace(policy, time_limit=celery_limit + HEAD_START)
        return policy

    def _refuses(self, policy: Policy) -> bool:
        if policy.refusal and policy.name not in self._refused:
            self._refused.add(policy.name)
            logger.warning("%s Its runs wait for a worker that may run them.", policy.refusal)
        return bool(policy.refusal)

    def _claim(self, run_id: UUID, policy: Policy, request: Any) -> Claim | None:
        """With the database away the message is dropped, and the owner sends another."""
        for last_try in (False, True):  # The kept connection may have died while it was idle.
            try:
                if self.dedicated:
                    self._session.resume()
                claim = claiming.claim(
                    run_id, policy, worker=request.hostname, task_id=request.id, retries=request.retries
                )
            except db.OUTAGE as error:
                db.disconnect()
                if last_try:
                    self._outage.failed(error)
            else:
                self._outage.ended()
                return claim
        return None

    def _is_stray(self, task: Task, headers: dict[str, Any]) -> bool:
        try:
            return stock_beat_ticks.suppress(task, headers)
        except db.OUTAGE:
            db.disconnect()
            return False


intake = Intake()
