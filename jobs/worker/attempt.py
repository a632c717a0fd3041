"""An attempt that is under way: it calls the job, and notes how that ended."""

import inspect
import math
import signal
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from django.core.exceptions import ImproperlyConfigured

from teei.jobs import db, models
from teei.jobs.compat import tasks
from teei.jobs.effects import blame, fence, functions, keys, witness
from teei.jobs.errors import AttemptLost, Fenced, FlowError, OutOfBudget, Snooze, Stopped, Waiting
from teei.jobs.ledger import stop
from teei.jobs.ledger.cancel import was_cancelled
from teei.jobs.ledger.claim import Claim, renew
from teei.jobs.ledger.finish import AttemptResult
from teei.jobs.ledger.reap import timed_out
from teei.jobs.models import AttemptOutcome
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.text import storable
from teei.jobs.worker import process, results
from teei.jobs.worker.interruption import Interruption
from teei.jobs.worker.loop import Loop
from teei.jobs.worker.progress import Reports
from teei.jobs.worker.session import Session

current: ContextVar["Attempt | None"] = ContextVar("teei_attempt", default=None)

ASK_IF_STOPPED_EVERY = 0.1

STOPPED = AttemptResult(AttemptOutcome.STOPPED, "It was asked to stop.")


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


class Attempt:
    """`models.Attempt` is its record, once it has ended."""

    def __init__(self, claim: Claim, policy: Policy, claimant: Claimant, began: float | None = None) -> None:
        self.claim, self.policy, self.claimant = claim, policy, claimant
        #: Known once the task's code has returned or raised.
        self.result: AttemptResult | None = None
        #: Whether its end is in the ledger as it happened, or is not to be stored.
        self.is_stored = False
        self.was_called = self.was_fenced = False
        self._outer = current.get()
        self.met_an_outage = self.waits_to_store = False
        self.interruption = Interruption(claim, is_plain=policy.plain)
        self.reports = Reports(claim)
        #: While an async job's code runs.
        self.loop: Loop | None = None
        #: What is to be done, as a part of the job, when its function has returned or goes on to wait.
        self.loose_ends: list[Callable[[], None]] = []
        self._began, self._asked_at = began or time.monotonic(), -math.inf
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
                    value = self._call_to_its_end(lambda: self.perform(function, args, kwargs))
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
                self.result, self.was_fenced = self.cut_off(), True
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

    def note_error(self, error: Exception) -> None:
        """One from around the call."""
        self.result = self.result or results.of_error(error)

    def mark_stored_early(self) -> None:
        """Its task or its `on_commit` callbacks go on, and what they enqueue has no fence to pass any more."""
        self.is_stored = True
        current.set(self._outer)

    def join_a_group(self) -> Claim:
        """Its group is to end its run from now on. Returns the claim for that."""
        self.result = self.success()
        self.mark_stored_early()
        return replace(self.claim, grouped=True)

    def perform(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """By what it returns, since a decorator can hide that a function is async."""
        value = function(*args, **kwargs)
        return self._await(value) if inspect.iscoroutine(value) else functions.require_done(function, value)

    def _await(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        try:
            with blame.ours():
                _ = self.last_success  # A property cannot be awaited, so it is read ahead.
            self.loop = Loop(self.policy.name, self.policy.time_limit and self.policy.time_limit - self.elapsed)
        except BaseException:
            coroutine.close()
            raise
        try:
            with self.interruption.failing_that(self.loop.end):
                return self.loop.run(coroutine)
        finally:
            self.loop = None

    @property
    def loop_here(self) -> Loop | None:
        """Its loop, if this is async code, which can make no query."""
        return loop if (loop := self.loop) and loop.is_here else None

    def require_own_thread(self, what: str, instead: str = "") -> None:
        if self.loop_here:
            raise TypeError(
                f"{what} needs the attempt's own thread, and {self.policy.name} calls it from async code or through "
                f"asyncio.to_thread. Write `await {instead or f'sync_to_async({what})'}(...)`."
            )

    def _call_to_its_end(self, function: Callable[[], Any]) -> Any:
        try:
            value, _ = self.do_whole(function)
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

    def do_whole(self, work: Callable[[], Any]) -> tuple[Any, str]:
        """Its value, and the reasons for which it degraded the run."""
        look_back = self.watch()
        return work(), look_back()

    def watch(self) -> Callable[[], str]:
        """Call what this gives when some work has returned. Work that heard of a stop may have broken off."""
        had_heard, reasons = self.saw_a_stop, set(self._degraded)

        def look_back() -> str:
            if self.saw_a_stop and not had_heard:
                raise Stopped
            return "\n".join(reason for reason in list(self._degraded) if reason not in reasons)

        return look_back

    def require_alone(self, what: str) -> None:
        if self.policy.batch:
            raise FlowError(
                f"{self.policy.name} has batch=, and cannot use {what}: that belongs to one run, and a batch's runs "
                "may be grouped differently next time. Use drain= instead, or enqueue another job for that part."
            )

    def require_may_wait(self, what: str) -> None:
        self.require_alone(what)
        if self.policy.at_most_once:
            raise FlowError(
                f"{self.policy.name} is at_most_once, and cannot use {what}: a job that waits starts again from its "
                "top. Make the part that must not be repeated an at_most_once child of another job."
            )

    @cached_property
    def last_success(self) -> datetime | None:
        claim = self.claim
        if claim.cursor_id is None:
            return None
        marker = models.RunSummary.objects.filter(subject=models.RunSummary.of_cursor(claim.cursor_id))
        slot = marker.values_list("last_success_slot", flat=True).first()
        if slot and slot >= claim.slot:  # A backfill, or the retry of an old slot.
            scheduled = models.Run.objects.filter(cursor=claim.cursor_id, origin=models.Origin.SCHEDULE)
            earlier = scheduled.filter(outcome=models.RunOutcome.SUCCEEDED, slot__lt=claim.slot)
            slot = earlier.order_by("slot").values_list("slot", flat=True).last()
        return slot.astimezone(ZoneInfo(claim.zone)) if slot else None

    @property
    def is_stopped(self) -> bool:
        if not self.saw_a_stop and time.monotonic() - self._asked_at >= ASK_IF_STOPPED_EVERY:
            if loop := self.loop_here:
                loop.glance(self._ask_if_stopped)
            else:
                self._ask_if_stopped()
        return self.saw_a_stop

    def _ask_if_stopped(self) -> None:
        with blame.ours():
            self.saw_a_stop, self._asked_at = stop.is_stopped(self.claim.run_id), time.monotonic()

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
