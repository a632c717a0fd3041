"""One attempt, from its claim to its stored ending."""

import json
import logging
import math
import time
import traceback
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from typing import Any

from celery import Task
from celery.exceptions import SoftTimeLimitExceeded
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone, translation
from kombu.utils.json import loads

from teei.jobs import db, fence, keys, signals
from teei.jobs.compat import sentry
from teei.jobs.context import Run
from teei.jobs.errors import AttemptLost, Fenced, GiveUp, NotDispatched, OutOfBudget, RetryLater
from teei.jobs.ledger import ending as endings
from teei.jobs.ledger.ending import Ending
from teei.jobs.ledger.hold import Hold
from teei.jobs.ledger.reaping import timed_out
from teei.jobs.models import Attempt, Ended
from teei.jobs.policy import Policy
from teei.jobs.text import storable, summary
from teei.jobs.worker import process
from teei.jobs.worker.heartbeat import heartbeat

logger = logging.getLogger("jobs")

current: ContextVar["Execution | None"] = ContextVar("teei_execution", default=None)

#: Seconds to wait after each failed try at storing an ending: half a minute in all.
STORE_AFTER = (0.1, 0.5, 1, 1, *[2] * 14, 0)


class Execution:
    def __init__(self, hold: Hold, policy: Policy) -> None:
        self.hold = hold
        self.policy = policy
        #: Known once the job's code has returned or raised.
        self.ending: Ending | None = None
        self._began = time.monotonic()
        self._performed = False
        self._degraded = dict.fromkeys(hold.degraded.splitlines())
        self._surroundings = ExitStack()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def remaining(self) -> float:
        return max(0.0, self.policy.seconds_of_budget - self.elapsed)

    @property
    def should_yield(self) -> bool:
        """Whether a sweep should start nothing new, and raise `OutOfBudget`."""
        return self.remaining <= 0 or process.is_stopping()

    @property
    def in_transaction(self) -> bool:
        """Whether this thread is inside one of the attempt's fenced transactions."""
        return fence.inside(self.hold)

    def transaction(self, digests: Sequence[str] = ()) -> AbstractContextManager[set[str]]:
        return fence.transaction(self.hold, digests)

    def degrade(self, reason: str) -> None:
        if len(self._degraded) < 20:
            self._degraded[storable(" ".join(reason.split()), 500) or "No reason was given."] = None

    def mend(self, prefix: str) -> None:
        """Take back the reasons for degrading that start with `prefix`."""
        self._degraded = {reason: None for reason in self._degraded if not reason.startswith(prefix)}

    def begin(self, *, may_kill: bool) -> None:
        """Keep the lease, start the clock, and give the attempt a clean context. `finish` undoes it all."""
        stack = self._surroundings
        stack.callback(current.reset, current.set(self))
        if not self.hold.borrowed:
            stack.enter_context(heartbeat.keeping(self.hold, self.policy.lease))
        if may_kill and self.policy.time_limit:
            stack.enter_context(process.killed_after(self.policy.time_limit))
        stack.enter_context(sentry.own_scope())
        if not self.policy.plain:
            stack.enter_context(translation.override(settings.LANGUAGE_CODE))
            stack.enter_context(timezone.override(None))
        signals.attempt_started.send_robust(None, hold=self.hold, policy=self.policy)

    def awaits(self, task: Task) -> bool:
        return not self._performed and not self.policy.plain and task.declaration.name_in(task.app) == self.policy.name

    def perform(self, task: Task) -> Any:
        """Call the job's function, and note how that ended."""
        self._performed = True
        try:
            if self.policy.problems:
                raise ImproperlyConfigured(f"{self.policy.name}: {' '.join(self.policy.problems)}")
            keys.follow_rename(self.policy)
            args, kwargs = loads(self.hold.arguments)
            result = task.declaration.function(Run(self), *args, **kwargs)
        except OutOfBudget:
            self.ending = Ending(Ended.CONTINUED, "\n".join(self._degraded))
            return None
        except Fenced:
            self.ending = self.cut_off()
            raise AttemptLost(f"Run {self.hold.run_id} was cancelled, taken over, or out of time.") from None
        except Exception as error:
            self.ending = failure(error)
            raise
        self.ending = self.success(result)
        return result

    def success(self, result: Any = None) -> Ending:
        how = Ended.DEGRADED if self._degraded else Ended.SUCCEEDED
        return Ending(how, "\n".join(self._degraded), result=self._storable(result))

    def cut_off(self) -> Ending:
        limit = self.policy.time_limit or math.inf
        return timed_out(limit) if self.elapsed > limit - 1 else Ending(Ended.LOST, "Its process was stopped.")

    def finish(self, ending: Ending | None) -> bool:
        """Store the ending, unless it is stored already (None). False if the attempt was no longer valid."""
        with self._surroundings:
            return ending is None or self._store_patiently(ending)

    def _store_patiently(self, ending: Ending) -> bool:
        for tries, pause in enumerate(STORE_AFTER):
            try:
                return self._store(ending, maybe_stored=tries > 0)
            except db.OUTAGE:
                if db.connection().in_atomic_block:
                    raise
                db.disconnect()
                time.sleep(pause)
        logger.error(
            "The outcome (%s) of run %s of %s went unrecorded: the database is away. Its lease will settle it.",
            *(ending.how, self.hold.run_id, self.hold.job),
        )
        return False

    def _store(self, ending: Ending, *, maybe_stored: bool) -> bool:
        hold = self.hold
        if endings.end(hold, ending, self.policy):
            return True
        if maybe_stored and Attempt.objects.filter(run_id=hold.run_id, fence=hold.fence, outcome=ending.how).exists():
            return True
        # With the fence unchanged, only the deadline can have refused it.
        if not endings.end(hold, timed_out(self.policy.time_limit or 0), self.policy):
            logger.warning("Attempt %d of run %s no longer holds it, and stores nothing.", hold.attempt, hold.run_id)
        return False

    def _storable(self, result: Any) -> str | None:
        if result is None:
            return None
        try:
            text = json.dumps(result, cls=DjangoJSONEncoder, allow_nan=False)
            if len(text) > self.policy.max_bytes:
                raise ValueError(f"it is over {self.policy.max_bytes:,} bytes")
        except (TypeError, ValueError, RecursionError) as error:
            # The work is done, and a retry would not make its result fit.
            logger.warning("The result of %s is not stored: %s.", self.hold.job, error)
            return None
        return text


def failure(error: BaseException) -> Ending:
    how = Ended.UNDISPATCHED if isinstance(error, NotDispatched) else Ended.FAILED
    return Ending(
        Ended.TIMED_OUT if isinstance(error, SoftTimeLimitExceeded) else how,
        summary(error),
        storable("".join(traceback.format_exception(error)), 20_000),
        final=isinstance(error, GiveUp),
        after=(error.after or 0) if isinstance(error, RetryLater) else 0,
    )
