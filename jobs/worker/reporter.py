"""A thread in a worker's main process, whose own loop stalls whenever the broker does."""

import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from teei.jobs import db, registry
from teei.jobs.ledger import claiming
from teei.jobs.models import Node
from teei.jobs.outage import Outage
from teei.jobs.presence import Presence


class Reporter(threading.Thread):
    """Says what the worker consumes and knows, and which of its children died in the middle of a run."""

    def __init__(self, consumer: Any) -> None:
        super().__init__(name="teei-reporter", daemon=True)
        self._consumer = consumer
        self._lost: SimpleQueue[str | None] = SimpleQueue()
        self._outage = Outage("report this worker to the database")
        tasks = sorted(consumer.app.tasks)
        self._presence = Presence(
            Node.Kind.WORKER,
            consumer.hostname,
            tasks=tasks,
            refused=[name for name in tasks if registry.policy(name).refusal],
            concurrency=consumer.controller.concurrency,
        )

    def child_died(self, task_id: str) -> None:
        self._lost.put(task_id)

    def stop(self) -> None:
        self._lost.put(None)
        self.join(timeout=3)

    def run(self) -> None:
        task_id: str | None = ""
        while task_id is not None:
            self._report(task_id)
            try:
                task_id = self._lost.get(timeout=1)
            except Empty:
                task_id = ""
        with suppress(*db.OUTAGE):
            self._presence.leave()
        db.disconnect()

    def _report(self, lost_task_id: str) -> None:
        consumer = self._consumer
        try:
            if lost_task_id:
                claiming.forfeit(lost_task_id, consumer.hostname)
            self._presence.report(
                queues=sorted(consumer.app.amqp.queues.consume_from),
                broker_error="" if consumer.connection else "Not connected.",
            )
        except Exception as error:
            self._outage.failed(error, expected=isinstance(error, db.OUTAGE))
            db.disconnect()
        else:
            self._outage.ended()
