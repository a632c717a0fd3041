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

from teei.jobs import db, registry
from teei.jobs.compat import tasks
from teei.jobs.delivery.dispatch import ring
from teei.jobs.delivery.messages import BEAT_HEADER, HEADERS, RUN_HEADER
from teei.jobs.ledger import claiming
from teei.jobs.ledger.ending import Ending, await_retry
from teei.jobs.ledger.hold import Hold
from teei.jobs.models import Ended, Run
from teei.jobs.outage import Outage
from teei.jobs.policy import Policy
from teei.jobs.worker import strays
from teei.jobs.worker.execution import Execution, failure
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
        if not (hold := self._claim(UUID(headers[RUN_HEADER]), policy, request)):
            self._session.suspend()
            raise Ignore
        request.teei_execution = Execution(hold, policy)
        request.teei_execution.begin(may_kill=self.dedicated)

    def after(self, task: Task, state: str | None, value: Any) -> None:
        execution = task.request.__dict__.pop("teei_execution", None)
        if execution is None:
            return
        hold = execution.hold
        ending = None if task.request.get("teei_retrying") else self._ending(execution, task, state, value)
        self._session.clean(with_outcome=ending is not None and ending.how == Ended.SUCCEEDED)
        execution.finish(ending)
        if hold.lane or hold.exclusive or (ending and ending.how == Ended.CONTINUED):
            ring(hold.lane, run_id=hold.run_id, cursor_id=hold.cursor_id if hold.exclusive else None)
        self._session.suspend()

    def retrying(self, task: Task, headers: dict[str, Any], body: Any) -> None:
        """`self.retry()` is about to publish. Its message may arrive at once, so the run must be free by then."""
        execution = task.request.get("teei_execution")
        if not execution or headers.get(RUN_HEADER) != str(execution.hold.run_id):
            return
        if headers["retries"] <= task.request.retries:  # A task that merely passes its headers on to another.
            del headers[RUN_HEADER]
            headers.pop(BEAT_HEADER, None)
            return
        if db.connection().in_atomic_block:  # It is about to roll back. `after` does this instead.
            return
        wait = (datetime.fromisoformat(headers["eta"]) - timezone.now()).total_seconds() if headers.get("eta") else 0
        self._await_retry(execution.hold, task, wait)
        Run.objects.filter(pk=execution.hold.run_id).update(arguments=dumps(body[:2]))

    def _await_retry(self, hold: Hold, task: Task, wait: float) -> None:
        ending = Ending(Ended.FAILED, "It called self.retry().")
        await_retry(hold, ending, retries=task.request.retries + 1, expected_in=max(wait, 0))
        task.request.teei_retrying = True

    def _ending(self, execution: Execution, task: Task, state: str | None, value: Any) -> Ending | None:
        if execution.ending:
            return execution.ending
        if state == states.RETRY:
            when = value.when or 0
            wait = (when - timezone.now()).total_seconds() if isinstance(when, datetime) else when
            self._await_retry(execution.hold, task, wait)
            return None
        if state in (states.SUCCESS, states.IGNORED):
            return execution.success()
        if state == states.REJECTED and value.requeue:
            return Ending(Ended.INTERRUPTED, "It rejected its message.")
        if state is not None:
            return failure(value)
        # SystemExit: from the job itself, from Celery's time limit, or because the worker was told to stop.
        out_of_time = execution.elapsed > (execution.policy.time_limit or float("inf")) - HEAD_START - 1
        repeatable = not execution.policy.plain or execution.hold.lost_attempts > 1
        if execution.policy.plain and out_of_time:
            return Ending(Ended.TIMED_OUT, "Cut off at its time limit.")
        if tasks.was_told_to_stop() and repeatable:
            return Ending(Ended.INTERRUPTED, "Its worker was told to stop.")
        return execution.cut_off()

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

    def _claim(self, run_id: UUID, policy: Policy, request: Any) -> Hold | None:
        """With the database away the message is dropped, and the owner sends another."""
        for last_try in (False, True):  # The kept connection may have died while it was idle.
            try:
                if self.dedicated:
                    self._session.resume()
                hold = claiming.claim(
                    run_id, policy, worker=request.hostname, task_id=request.id, retries=request.retries
                )
            except db.OUTAGE as error:
                db.disconnect()
                if last_try:
                    self._outage.failed(error)
            else:
                self._outage.ended()
                return hold
        return None

    def _is_stray(self, task: Task, headers: dict[str, Any]) -> bool:
        try:
            return strays.suppress(task, headers)
        except db.OUTAGE:
            db.disconnect()
            return False


intake = Intake()
