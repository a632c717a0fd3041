"""A thread in a worker's main process, whose own loop stalls whenever the broker does."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any
from uuid import UUID

from teei.jobs import conf, db
from teei.jobs.db import own
from teei.jobs.db.outage import Outage
from teei.jobs.delivery import admission, relaning, sending
from teei.jobs.delivery.broker import BrokerDown
from teei.jobs.delivery.first_sends import HooksApart
from teei.jobs.delivery.stand_in import StandIn
from teei.jobs.ledger import groups, nodes
from teei.jobs.ledger.cancel import revoke
from teei.jobs.ledger.claim import forfeit, vouch
from teei.jobs.lookout.thread import CONFIRM_EVERY, Lookout
from teei.jobs.models import Node
from teei.jobs.policies import registry
from teei.jobs.worker import process
from teei.jobs.worker.celery.fetched import Fetched

logger = logging.getLogger("jobs")

REPORT_EVERY = 1.0
TOP_UP_EVERY = 0.25


class Reporter(threading.Thread):
    """Says what the worker consumes, knows and holds, and tops its queues up, so that what is stored needs no owner."""

    def __init__(self, consumer: Any) -> None:
        super().__init__(name="teei-reporter", daemon=True)
        self._consumer = consumer
        self._fetched = Fetched(consumer)
        self._chores: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._revokes: deque[Callable[[], None]] = deque()
        self._woken, self._stopped = threading.Event(), False
        self._has_news, self._pause = False, math.inf
        self._hooks = HooksApart()
        self._heads, self._stand_in = admission.Heads(), StandIn()
        self._reporting, self._sending = Outage("report this worker to the database"), Outage("top up the queues")
        tasks = sorted(consumer.app.tasks)
        self._presence = nodes.Presence(
            Node.Kind.WORKER,
            consumer.hostname,
            nodes.this_worker,
            tasks=tasks,
            refused=[name for name in tasks if registry.policy(name).refusal],
            concurrency=consumer.controller.concurrency,
        )
        self._lookout = Lookout(self._presence.id, on_news=self._report_now, on_watch=self._confirm_session)

    def fetched(self, request: Any) -> None:
        if self._fetched.note(request):
            self._woken.set()

    def child_died(self, task_id: str) -> None:
        self._chores.put(lambda: forfeit(task_id, self._consumer.hostname))
        self._woken.set()

    def revoked(
        self, task_ids: Iterable[str], *, terminate: bool = False, who: str = "", why: str = ""
    ) -> threading.Event:
        """Cancel their runs, if they have any. The event is set once that is stored."""
        stored = threading.Event()

        def cancel() -> None:
            try:
                revoke(task_ids, terminate=terminate, who=who, why=why)
            except Exception as error:
                if db.is_outage(error):
                    raise
                logger.exception("The runs of the revoked tasks %s could not be cancelled.", task_ids)
            stored.set()

        self._revokes.append(cancel)
        self._woken.set()
        return stored

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()
        self.join(timeout=3)

    def run(self) -> None:
        own.take()
        self._consumer.app.set_current()
        if conf.armed():
            self._lookout.start()
        report_at = 0.0
        while not self._stopped:
            self._woken.clear()
            self._fetched.catch_up()
            self._pause = math.inf
            if is_time := self._has_news or time.monotonic() >= report_at:
                report_at, self._has_news = time.monotonic() + REPORT_EVERY, False
            self._survive(self._reporting, self._report if is_time else self._run_chores)
            if conf.armed() and self._consumer.connection and not (process.is_stopping() or self._reporting.error):
                if is_time:
                    self._survive(self._sending, lambda: self._stand_in.look(self._queues, self._hooks.stuck))
                self._survive(self._sending, partial(self._top_up, is_time))
            else:
                self._stand_in.trust_the_owner()
            usual = TOP_UP_EVERY if self._fetched.is_flowing else max(0, report_at - time.monotonic())
            self._woken.wait(min(usual, self._pause))
        with suppress(*db.OUTAGE):
            self._presence.leave()
        self._hooks.stop()
        self._lookout.stop()
        db.disconnect()

    def _report_now(self) -> None:
        self._has_news = True
        self._woken.set()

    def _confirm_session(self) -> None:
        process.confirm_session(math.inf if self._lookout.is_behind_a_pooler else 3 * CONFIRM_EVERY)

    @property
    def _queues(self) -> list[str]:
        if consuming := self._consumer.task_consumer:  # An older Celery adds a queue at run time to this alone.
            return sorted(queue.name for queue in consuming.queues)
        return sorted(self._consumer.app.amqp.queues.consume_from)

    def _run_chores(self) -> None:
        while self._revokes:  # These outlast an outage. A chore does not: late, it could hit the run's next attempt.
            self._revokes[0]()
            self._revokes.popleft()
        with suppress(Empty):
            while True:
                self._chores.get_nowait()()

    def _report(self) -> None:
        self._run_chores()
        self._presence.report(
            queues=self._queues,
            broker_error="" if self._consumer.connection else "Not connected.",
            holds=self._fetched.holds,
            demand=self._fetched.demand,
            has_session=self._lookout.has_session if self._lookout.is_alive() else None,
        )
        self._vouch_for_children()
        self._reporting.ended()

    def _vouch_for_children(self) -> None:
        """One that holds the interpreter's lock, or can get no connection, cannot renew.

        A frozen job is left to be taken over. No fence would keep the repeat of a plain task harmless.
        """
        alive = [
            fetch
            for fetch, pid in self._fetched.running_for(REPORT_EVERY)
            if process.is_live_child(pid, even_frozen=registry.policy(fetch.job).plain)
        ]
        if alive:
            vouch([UUID(fetch.run) for fetch in alive], self._consumer.hostname)
        if leading := [fetch.task_id for fetch in alive if registry.policy(fetch.job).most_together]:
            groups.vouch(leading, self._consumer.hostname)

    def _top_up(self, is_time: bool) -> None:
        itself = {self._presence.id: (self._queues, self._fetched.demand)}
        choice = {"queues": self._queues, "enqueued_only": not self._stand_in.is_needed}
        sent = sending.send_due(admission.LONGEST_QUEUE, self._hooks, self._heads, own=itself, **choice)
        if self._stand_in.is_needed:  # Else the owner keeps the time.
            if is_time:
                relaning.follow_the_code(self._heads.starts("streams"))
            self._pause = self._heads.until_more(has_sent=bool(sent))
        self._sending.ended()

    @staticmethod
    def _survive(outage: Outage, work: Callable[[], None]) -> None:
        try:
            work()
        except BrokerDown:
            pass
        except Exception as error:
            outage.failed(error, expected=isinstance(error, db.OUTAGE))
            db.disconnect()
