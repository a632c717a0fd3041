"""The owner's sending thread. A broker that hangs holds up this thread, and never the lease or the slots."""

import math
import threading
import time
from collections.abc import Callable

from teei.jobs import db
from teei.jobs.compat.tasks import this_app
from teei.jobs.db import own
from teei.jobs.db.outage import Outage
from teei.jobs.delivery import admission, losses, relaning, sending
from teei.jobs.delivery.broker import BrokerDown
from teei.jobs.delivery.first_sends import HooksApart

LOOK_EVERY = 0.5
REPAIR_EVERY = 1.0


class Dispatcher(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="teei-dispatcher", daemon=True)
        self._app = this_app()
        self._woken = threading.Event()
        self._stopped = False
        self._hooks = HooksApart()
        self._losses = losses.Losses()
        self._heads, self._parked = admission.Heads(), admission.Parked()
        self._sending, self._repairing = Outage("send runs"), Outage("look for lost messages")
        self._repair_at, self._has_news = 0.0, False
        #: When sending began to fail, other than for want of a server. Infinite while it works.
        self.failing_since = math.inf

    def wake(self) -> None:
        self._woken.set()

    def look_for_losses(self) -> None:
        self._has_news = True
        self.wake()

    def stop(self) -> None:
        self._stopped = True
        self.wake()
        self.join(timeout=1)
        self._hooks.stop()

    def run(self) -> None:
        own.take()
        self._app.set_current()
        while not self._stopped:
            self._woken.clear()
            if self._has_news or time.monotonic() >= self._repair_at:
                self._repair_at, self._has_news = time.monotonic() + REPAIR_EVERY, False
                self._survive(self._repair, self._repairing)
            pause = self._survive(self._send, self._sending)
            self.failing_since = min(self.failing_since, time.monotonic()) if self._sending.error else math.inf
            self._woken.wait(LOOK_EVERY if pause is None else pause)
        db.disconnect()

    def _send(self) -> float:
        sent = sending.send_due(sending.BATCH, self._hooks, self._heads)
        return 0 if sent >= sending.BATCH // 2 else min(LOOK_EVERY, self._heads.until_more(has_sent=bool(sent)))

    def _repair(self) -> None:
        now = db.now()
        self._parked.wake()
        relaning.follow_the_code(self._heads.starts("streams"))
        losses.try_unsendable_again(now, self._hooks.stuck)
        losses.close_doubtful(now)
        self._losses.look(now)

    @staticmethod
    def _survive(work: Callable[[], float | None], outage: Outage) -> float | None:
        try:
            pause = work()
        except BrokerDown:
            return None
        except Exception as error:
            if not isinstance(error, db.OUTAGE):  # The owner's loop logs an outage.
                outage.failed(error, expected=False)
            db.disconnect()
            return None
        outage.ended()
        return pause
