"""One attempt: claim, perform, finish. A worker, an inline call and the test kit all come through `make_attempt`."""

import logging
import math
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from uuid import UUID

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error
from django.utils import timezone, translation
from psycopg.pq import TransactionStatus

from teei.jobs import db, models, signals
from teei.jobs.compat import green, sentry, tasks
from teei.jobs.db.outage import Outage
from teei.jobs.delivery import stops
from teei.jobs.delivery.sending import send_now
from teei.jobs.effects import blame, fence, functions, keys, witness
from teei.jobs.errors import AttemptLost, Fenced, FlowError, OutOfBudget, Snooze, Stopped, Waiting
from teei.jobs.ledger import stop
from teei.jobs.ledger.cancel import was_cancelled
from teei.jobs.ledger.claim import Claim, claim_for_message, claim_inline, renew, vouch
from teei.jobs.ledger.finish import AttemptResult, end_attempt
from teei.jobs.ledger.reap import evict, timed_out
from teei.jobs.models import AttemptOutcome
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.text import storable
from teei.jobs.worker import process, results
from teei.jobs.worker.heartbeat import heartbeat
from teei.jobs.worker.interruption import Interruption
from teei.jobs.worker.progress import Reports
from teei.jobs.worker.session import Session

logger = logging.getLogger("jobs")

current: ContextVar["Attempt | None"] = ContextVar("teei_attempt", default=None)

STORE_AGAIN_AFTER = 1.0
#: Seconds for which a caller, or a worker that has been told to stop, goes on trying to store a result.
STORE_FOR = 30.0
ASK_IF_STOPPED_EVERY = 0.1

WOKEN = "SELECT job FROM teei_jobs_ticket WHERE run_id = %(run)s AND urgent AND sent_at IS NULL"

STOPPED = AttemptResult(AttemptOutcome.STOPPED, "It was asked to stop.")

_claiming, _storing = Outage("claim runs"), Outage("store the end of an attempt")


@dataclass(frozen=True)
class Claimant:
    """Who makes the attempt: a worker with a message, or else a caller."""

    name: str
    task_id: str = ""
    retries: int = 0
    #: Its process does nothing else, and so may be killed at the time limit.
    may_kill: bool = False
    session: Session = field(default_factory=Session)
    #: A caller that helps with a flow's children, and so heeds lanes, pauses and due times as a worker does.
    in_turn: bool = False

    @property
    def is_inline(self) -> bool:
        return not self.task_id


def make_attempt(
    run_id: UUID, policy: Policy, claimant: Claimant, perform: Callable[["Attempt"], None]
) -> "Attempt | None":
    """None if the run could not be claimed. What `perform` raises is raised, once the attempt's end is stored."""
    attempt, surroundings = None, ExitStack()
    try:
        with process.undisturbed(), claimant.session.for_the_ledger(), _keeping_unread(run_id, policy, claimant):
            if claim := _claim(run_id, policy, claimant):
                attempt = Attempt(claim, policy, claimant)
                _surround(attempt, surroundings)
        if attempt and attempt.claim.is_stopped:
            attempt.result = STOPPED
        elif attempt:
            attempt.interruption.allow_in(lambda: perform(attempt), has_the_process=claimant.may_kill)
    finally:
        if attempt:
            with process.undisturbed(), claimant.session.for_the_ledger():
                with surroundings:
                    _finish(attempt)
                _hand_on(attempt)
    return attempt


class Attempt:
    """An attempt that is under way. `models.Attempt` is its record, once it has ended."""

    def __init__(self, claim: Claim, policy: Policy, claimant: Claimant) -> None:
        self.claim, self.policy, self.claimant = claim, policy, claimant
        #: Known once the task's code has returned or raised.
        self.result: AttemptResult | None = None
        #: Whether its end is in the ledger as it happened, or is not to be stored.
        self.is_stored = False
        self.was_called = False
        self.met_an_outage = self.waits_to_store = False
        self.interruption = Interruption(claim, is_plain=policy.plain)
        self.reports = Reports(claim)
        #: What is to be done, as a part of the job, when its function has returned or goes on to wait.
        self.loose_ends: list[Callable[[], None]] = []
        self._began, self._asked_at = time.monotonic(), -math.inf
        self.saw_a_stop = False
        self._degraded = dict.fromkeys(claim.degraded.splitlines())

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a job's function, and note how that ended."""
        self.was_called = True
        with witness.present.performing(self):
            try:
                if self.policy.problems:
                    raise ImproperlyConfigured(f"{self.policy.name}: {' '.join(self.policy.problems)}")
                with self.claimant.session.for_the_job():
                    if self.policy.previous_names:
                        with blame.ours():
                            keys.follow_rename(self.policy)
                    value = self._call_to_its_end(lambda: functions.call(function, *args, **kwargs))
            except Waiting as waiting:
                degraded = "\n".join(self._degraded)
                self.result = AttemptResult(AttemptOutcome.WAITING, waiting.reason, waiting=waiting, degraded=degraded)
                waiting.__traceback__ = waiting.__context__ = None  # It would keep all that the job had in hand.
                return None
            except Stopped:
                self.result = STOPPED
                return None
            except OutOfBudget:
                self.result = AttemptResult(AttemptOutcome.CONTINUED, "\n".join(self._degraded))
                return None
            except Fenced:
                self.result = self.cut_off()
                raise AttemptLost(f"Run {self.claim.run_id} was cancelled, taken over, or out of time.") from None
            except Exception as error:
                if tasks.was_told_to_stop():
                    # Tidying up failed, as Django's does after a broken-off COMMIT, and that has hidden the stop.
                    self.met_an_outage = True
                    raise SystemExit(-signal.SIGTERM) from error
                self.met_an_outage = db.is_outage(error)
                may_go_back = not (self.claim.inline or self.claim.at_most_once) and blame.is_our_outage(error)
                self.result = results.of_outage(error) if may_go_back else results.of_error(error)
                raise
            self.result = self.success(value)
        return value

    def _call_to_its_end(self, function: Callable[[], Any]) -> Any:
        try:
            value = function()
        except Snooze as snooze:
            self.require_may_wait("jobs.Snooze")
            value = Waiting("snooze", f"It snoozes for {round(snooze.after, 2):g} s.", snooze.after)
        except Waiting as waiting:
            value = waiting
        for tie_up in self.loose_ends:
            tie_up()
        if isinstance(value, Waiting):
            raise value
        return value

    def require_may_wait(self, what: str) -> None:
        if self.policy.at_most_once:
            raise FlowError(
                f"{self.policy.name} is at_most_once, and cannot use {what}: a job that waits starts again from its "
                "top. Make the part that must not be repeated an at_most_once child of another job."
            )

    @property
    def is_stopped(self) -> bool:
        if not self.saw_a_stop and time.monotonic() - self._asked_at >= ASK_IF_STOPPED_EVERY:
            with blame.ours():
                self.saw_a_stop, self._asked_at = stop.is_stopped(self.claim.run_id), time.monotonic()
        return self.saw_a_stop

    def renew(self) -> bool:
        """For the heartbeat. A run that was only taken over is left to the fence: its code may be a plain task's."""
        if renew(self.claim):
            if self.waits_to_store:  # The server may have no other connection to give.
                db.disconnect()
            return True
        if is_cancelled := was_cancelled(self.claim):
            self.interruption.request()
        return is_cancelled

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def remaining(self) -> float:
        return max(0.0, self.policy.seconds_of_budget - self.elapsed)

    @property
    def should_yield(self) -> bool:
        """Whether a sweep should stop here, for the job to start again from its top. An at-most-once job must not."""
        return not self.policy.at_most_once and (self.remaining <= 0 or process.is_stopping())

    @property
    def in_transaction(self) -> bool:
        """Whether this thread is inside one of the attempt's fenced transactions."""
        return fence.inside(self.claim)

    def transaction(self, digests: Sequence[str] = ()) -> AbstractContextManager[set[str]]:
        return fence.transaction(self.claim, digests)

    def degrade(self, reason: str) -> None:
        if len(self._degraded) < 20:
            self._degraded[storable(" ".join(reason.split()), 500) or "No reason was given."] = None

    def clear_degraded(self, prefix: str) -> None:
        """Take back the reasons for degrading that start with `prefix`."""
        self._degraded = {reason: None for reason in self._degraded if not reason.startswith(prefix)}

    def success(self, value: Any = None) -> AttemptResult:
        how = AttemptOutcome.DEGRADED if self._degraded else AttemptOutcome.SUCCEEDED
        text, trouble = results.as_json(value, self.policy)
        if self.claim.parent_id:  # Its parent must be able to tell None from a result that is missing.
            reasons = [f"Its result is not stored: {trouble}."] if trouble else []
            return AttemptResult(
                how, "\n".join([*reasons, *self._degraded]), result=None if trouble else text or "null"
            )
        return AttemptResult(how, "\n".join(self._degraded), result=text)

    def cut_off(self) -> AttemptResult:
        limit = self.policy.time_limit or math.inf
        if self.elapsed > limit - 1:
            return timed_out(limit)
        return AttemptResult(AttemptOutcome.LOST, "Its process was stopped.")

    def cut_short(self) -> AttemptResult:
        """By a BaseException: from the job itself, from Celery's time limit, or because it was told to stop."""
        if self.claimant.is_inline:
            return AttemptResult(AttemptOutcome.LOST, "Its caller was interrupted.")
        if self.policy.plain and self.elapsed > (self.policy.time_limit or math.inf) - registry.HEAD_START - 1:
            return AttemptResult(AttemptOutcome.TIMED_OUT, "Cut off at its time limit.")
        if tasks.was_told_to_stop() and (not self.policy.plain or self.claim.lost_attempts > 1):
            return AttemptResult(AttemptOutcome.INTERRUPTED, "Its worker was told to stop.")
        return self.cut_off()


def _claim(run_id: UUID, policy: Policy, claimant: Claimant) -> Claim | None:
    """With the database away a message is dropped, and is later found to be lost."""
    if claimant.is_inline:
        with witness.present.writing():
            return claim_inline(run_id, policy, worker=claimant.name, in_turn=claimant.in_turn)
    for last_try in (False, True):  # The kept connection may have died while it was idle.
        try:
            claimant.session.open()
            claim = claim_for_message(
                run_id, policy, worker=claimant.name, task_id=claimant.task_id, retries=claimant.retries
            )
        except db.OUTAGE as error:
            db.disconnect()
            if last_try:
                _claiming.failed(error)
        else:
            _claiming.ended()
            return claim
    return None


def _keeping_unread(run_id: UUID, policy: Policy, claimant: Claimant) -> AbstractContextManager[None]:
    """While a greenlet waits for the answer to its claim, another may take the thread for longer than a lease."""
    if claimant.may_kill or not green.is_on():
        return nullcontext()

    def renew_blindly() -> bool:
        vouch([run_id], claimant.name)
        return True

    return heartbeat.keeping(renew_blindly, policy.lease)


def _surround(attempt: Attempt, stack: ExitStack) -> None:
    """Keep the lease, start the clock, and give the attempt a clean context."""
    claim, policy = attempt.claim, attempt.policy
    stack.callback(current.reset, current.set(attempt))
    stack.callback(attempt.reports.close)
    if not claim.borrowed:
        stack.enter_context(heartbeat.keeping(attempt.renew, policy.lease))
    if attempt.claimant.may_kill and policy.time_limit:
        stack.enter_context(process.killed_after(policy.time_limit))
    stack.enter_context(sentry.own_scope())
    if not policy.plain:
        stack.enter_context(translation.override(settings.LANGUAGE_CODE))
        stack.enter_context(timezone.override(None))
    signals.attempt_started.send_robust(None, claim=claim, policy=policy)


def _finish(attempt: Attempt) -> None:
    claim, session = attempt.claim, attempt.claimant.session
    if attempt.is_stored or (claim.inline and is_doomed()):
        attempt.is_stored = True
        return
    result = attempt.result = attempt.result or attempt.cut_short()
    began = time.monotonic()
    for tries in count():
        try:
            session.clean(with_next_call=result.how == AttemptOutcome.SUCCEEDED and attempt.reports.is_stored)
            if tries or (attempt.met_an_outage and not claim.borrowed):
                session.open()
                evict(claim)  # The server may still hold a transaction open for a connection that we have lost.
            attempt.reports.store()
            with witness.present.writing():
                attempt.is_stored = _store(claim, result, attempt.policy, maybe_stored=tries > 0)
            _storing.ended()
            return
        except Error as error:
            # At first, the fault may be in what the job did to its connection.
            if db.connection().in_atomic_block or (tries and not db.may_pass(error)):
                raise
            db.disconnect()
            if tries:
                attempt.waits_to_store = True
                _storing.failed(error)
        if tries and not _may_wait(attempt, time.monotonic() - began):
            break
        time.sleep(min(0.2 * tries, STORE_AGAIN_AFTER))
    logger.error(
        "The outcome (%s) of run %s of %s went unrecorded: the database is away. Its lease will settle it.",
        *(result.how, claim.run_id, claim.job),
    )


def _may_wait(attempt: Attempt, waited: float) -> bool:
    """The work is done, and only this process knows. So a worker waits out the outage, up to the attempt's deadline."""
    if attempt.claim.inline or process.is_stopping():
        return waited < STORE_FOR
    return attempt.elapsed < (attempt.policy.time_limit or math.inf)


def _store(claim: Claim, result: AttemptResult, policy: Policy, *, maybe_stored: bool) -> bool:
    if end_attempt(claim, result, policy):
        return True
    if maybe_stored and models.Attempt.objects.filter(run=claim.run_id, fence=claim.fence, outcome=result.how).exists():
        return True
    # With the fence unchanged, only the deadline can have refused it.
    if not end_attempt(claim, timed_out(policy.time_limit or 0), policy):
        logger.warning("Attempt %d of run %s no longer holds it, and stores nothing.", claim.attempt, claim.run_id)
    return False


def is_doomed() -> bool:
    """If the job broke its caller's transaction, the run goes with it, and the job's error is the one to see."""
    connection = db.connection()
    raw = connection.connection
    return connection.needs_rollback or bool(raw and raw.info.transaction_status == TransactionStatus.INERROR)


def _hand_on(attempt: Attempt) -> None:
    """Send what waited for it, its seat or its turn, or the run itself if it goes straight on."""
    claim, how = attempt.claim, attempt.result and attempt.result.how
    if claim.inline:
        return
    if claim.lane or claim.exclusive or how in (AttemptOutcome.CONTINUED, AttemptOutcome.WAITING):
        send_now(attempt.policy)
    with suppress(*db.OUTAGE):
        if how == AttemptOutcome.STOPPED or attempt.saw_a_stop:
            stops.carry_out(batches=1)
        for parent in db.call(WOKEN, run=claim.parent_id) if claim.parent_id else ():
            send_now(registry.policy(parent["job"]))
