"""Our changes to a worker's main process. Each is imported only where it suits."""

from collections.abc import Callable, Mapping
from typing import Any

from celery import Celery, bootsteps

from teei.jobs.compat.versions import Optimisation, Range

RECEIPTS = Optimisation("sparing Redis a receipt for each job's message", Range("kombu", "5.3.4", "5.8"))
TIMERS = Optimisation("dropping the timers of finished tasks", Range("kombu", "5.3.4", "5.8"))


def lighten(app: Celery, is_replaceable: Callable[[Mapping[str, Any]], bool]) -> None:
    """`is_replaceable` tells by a message's headers whether someone else makes up for its loss."""

    class Lighten(bootsteps.StartStopStep):
        """Starts with each new connection to the broker, before its first message."""

        requires = ("celery.worker.consumer.tasks:Tasks",)
        _dropping: Any = None

        def start(self, consumer: Any) -> None:
            if RECEIPTS.applies:
                from teei.jobs.compat import receipts

                receipts.spare(consumer, is_replaceable)
            if TIMERS.applies:
                from teei.jobs.compat import timers

                self._dropping = timers.keep_dropping(consumer)

        def stop(self, consumer: Any) -> None:
            if self._dropping:
                self._dropping.cancel()

    app.steps["consumer"].add(Lighten)
