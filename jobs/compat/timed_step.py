"""A step of a worker's consumer that keeps a timer on its event loop."""

from typing import Any

from celery import bootsteps


class TimedStep(bootsteps.StartStopStep):
    """Its `start` sets the timer, with each new connection to the broker: Celery drops its timers with the old one."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None

    def stop(self, consumer: Any) -> None:
        if self._timer:
            self._timer.cancel()
