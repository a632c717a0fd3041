"""The owner's sending thread. A broker that hangs holds up this thread, and never the lease or the slots."""

import threading
import time
from datetime import datetime, timedelta

from teei.jobs import conf, db, registry
from teei.jobs.delivery import dispatch, resend
from teei.jobs.delivery.bell import BrokerDown, bell
from teei.jobs.outage import Outage

LOOK_EVERY = 0.5
RESEND_EVERY = 1.5

# The earliest unsent run of each lane, with one index probe for each lane however many runs wait.
FIRST_DUE = """
WITH RECURSIVE first AS (
    (SELECT lane, due_at FROM teei_jobs_ticket WHERE sent_at IS NULL AND claimed_at IS NULL
        ORDER BY lane, due_at LIMIT 1)
    UNION ALL
    SELECT next.* FROM first, LATERAL (
        SELECT lane, due_at FROM teei_jobs_ticket WHERE sent_at IS NULL AND claimed_at IS NULL AND lane > first.lane
        ORDER BY lane, due_at LIMIT 1
    ) next
)
SELECT lane, due_at - statement_timestamp() AS wait FROM first
"""


class Courier(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="teei-courier", daemon=True)
        self._woken = threading.Event()
        self._stopped = False
        self._outage = Outage("send runs")
        self._resend_at = 0.0
        self._stuck_at = time.monotonic() + resend.STUCK_EVERY

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.wake()
        self.join(timeout=1)

    def run(self) -> None:
        while not self._stopped:
            self._woken.clear()
            pause = LOOK_EVERY
            try:
                pause = self._send_due()
                if time.monotonic() >= self._resend_at:
                    self._resend_at = time.monotonic() + RESEND_EVERY
                    self._resend(db.now())
                self._outage.ended()
            except BrokerDown:
                pause = LOOK_EVERY
            except Exception as error:
                if not isinstance(error, db.OUTAGE):  # The main loop logs an outage.
                    self._outage.failed(error, expected=False)
                db.disconnect()
            self._woken.wait(pause)
        db.disconnect()

    def _send_due(self) -> float:
        pause = LOOK_EVERY
        for first in db.rows(FIRST_DUE):
            wait = first["wait"].total_seconds()
            if wait > 0:
                pause = min(pause, wait)
            elif dispatch.offer(first["lane"]) == dispatch.BATCH:
                pause = 0
        return pause

    def _resend(self, now: datetime) -> None:
        if unwatched := [name for name in conf.tasks() if not registry.policy(name).watch]:
            resend.close_doubtful(unwatched, now - timedelta(seconds=30))
        if stuck_too := time.monotonic() >= self._stuck_at:
            self._stuck_at = time.monotonic() + resend.STUCK_EVERY
        bell.check()
        resend.resend(now, stuck_too=stuck_too)
