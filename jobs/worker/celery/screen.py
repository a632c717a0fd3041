"""Keeps a message that would do nothing from `task_received`, the task events, and Celery's dropping of expired ones.

Those come from a worker's main process, before any claim. So where the project could see them, the main process asks
the database first. It only ever drops what the claim would refuse, and if in doubt lets the message through.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any
from uuid import UUID

from celery import Task
from kombu.utils.functional import LRUCache

from teei.jobs import db
from teei.jobs.compat import strategies, ticks
from teei.jobs.db import own
from teei.jobs.db.outage import Outage
from teei.jobs.delivery.messages import RUN_HEADER, SENT_HEADER, UNWATCHED_HEADER
from teei.jobs.ledger.claim import TURN_AWAY
from teei.jobs.models import RunOutcome
from teei.jobs.policies import registry
from teei.jobs.worker import stock_beat_ticks
from teei.jobs.worker.celery.intake import intake

logger = logging.getLogger("jobs")

#: Seconds for which the main process waits for an answer. The project's other messages wait with it.
PATIENCE = 1.0
#: A message must be this many seconds old before it is suspected of being lost, and so copied.
FRESH_FOR = 3

LOOK = """
SELECT r.outcome, t.retries, t.sent_at, s.state
FROM teei_jobs_run r LEFT JOIN teei_jobs_ticket t ON t.run_id = r.id
    LEFT JOIN LATERAL teei_jobs_state_v1(t, clock_timestamp()) s ON true
WHERE r.id = %(run)s
"""
COUNT_DUPLICATE = "UPDATE teei_jobs_run SET duplicates = duplicates + 1 WHERE id = %(run)s"

NEVER_RAN = (RunOutcome.SKIPPED, RunOutcome.CANCELLED, RunOutcome.UNDISPATCHED)


class Asker:
    """Asks in a thread, so that a database that hangs holds the worker up once, briefly, and not at its exit."""

    def __init__(self) -> None:
        self._questions: SimpleQueue[tuple[Callable[[], bool], Future[bool]]] = SimpleQueue()
        self._last: Future[bool] | None = None
        self._outage = Outage("look at messages before Celery announces them")

    def is_needless(self, question: Callable[[], bool]) -> bool:
        if not self._last:
            threading.Thread(target=self._serve, name="teei-screen", daemon=True).start()
        elif not self._last.done():
            return False
        self._last = Future()
        self._questions.put((question, self._last))
        return bool(wait([self._last], PATIENCE).done) and self._last.result()

    def _serve(self) -> None:
        own.take()
        while True:
            question, answer = self._questions.get()
            answer.set_result(self._ask(question))

    def _ask(self, question: Callable[[], bool]) -> bool:
        try:
            answer = not db.unfit() and question()
        except Exception as error:
            self._outage.failed(error, expected=isinstance(error, db.OUTAGE))
            db.disconnect()
            return False
        self._outage.ended()
        return answer


asker = Asker()


class Screen:
    """For one task, on one connection to the broker."""

    def __init__(self, task: Task, consumer: Any) -> None:
        self._task, self._consumer = task, consumer
        self._is_job = registry.is_job(task)
        self._let_through = LRUCache(limit=1000)

    def __call__(self, headers: Mapping[str, Any]) -> bool:
        """Whether Celery is to have the message."""
        is_a_run = RUN_HEADER in headers
        if not (is_a_run or _may_be_a_stock_tick(headers)) or not self._would_show(headers):
            return True
        if is_a_run and intake.leaves_to_others(registry.policy(self._task.name), headers):
            return False

        def question() -> bool:
            self._task.app.set_current()
            return self._turn_away(headers) if is_a_run else stock_beat_ticks.suppress(self._task, headers)

        if needless := asker.is_needless(question):
            logger.info("Task %s[%s] has nothing to do.", self._task.name, headers.get("id"))
        return not needless

    def _would_show(self, headers: Mapping[str, Any]) -> bool:
        if strategies.project_listens() or headers.get("expires"):
            return True
        # A stream of small jobs should not pay for a query each, merely because Flower is open.
        return strategies.sends_events(self._task, self._consumer) and not (self._is_job and _is_fresh(headers))

    def _turn_away(self, headers: Mapping[str, Any]) -> bool:
        run, retries = UUID(headers[RUN_HEADER]), headers.get("retries") or 0
        (found,) = db.rows(LOOK, run=run) or [{"outcome": RunOutcome.SUCCEEDED}]  # Pruned, or replaced.
        if strategies.would_discard(headers) and (found["outcome"] in NEVER_RAN or _is_awaited(found, retries)):
            return False  # Stock Celery tells the project that a task was revoked or has expired, and so must we.
        if _is_refused(found, retries, has_eta=bool(headers.get("eta"))):
            db.rows(TURN_AWAY, run=run, lane=registry.policy(self._task.name).lane, retries=retries)
            return True
        # Neither of two messages has been claimed yet. Whatever makes a run need a new one changes its `sent_at`.
        if found["sent_at"] and (sending := (run, retries, found["sent_at"])) in self._let_through:
            db.rows(COUNT_DUPLICATE, run=run)
            return True
        if found["sent_at"]:
            self._let_through[sending] = True
        return False


def _is_awaited(found: dict[str, Any], retries: int) -> bool:
    return not found["outcome"] and found["state"] != "running" and found["retries"] <= retries


def _is_refused(found: dict[str, Any], retries: int, *, has_eta: bool) -> bool:
    if found["outcome"] or retries < found["retries"]:
        return True
    if found["state"] == "running":
        return retries == found["retries"]  # A `self.retry()` may arrive before the attempt that sent it has ended.
    return found["state"] not in ("ready", "sent") and not has_eta  # By its ETA a pause may be over.


def _may_be_a_stock_tick(headers: Mapping[str, Any]) -> bool:
    return ticks.is_tick(headers) and not (headers.get("retries") or headers.get(UNWATCHED_HEADER))


def _is_fresh(headers: Mapping[str, Any]) -> bool:
    _, sent_at = headers.get(SENT_HEADER) or ("", 0)
    return time.time() - sent_at < FRESH_FOR


strategies.precede(Screen)
