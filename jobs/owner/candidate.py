"""One beat's life: stand by, own the schedule, ride out an outage, step down."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta

from celery import Celery

from teei.jobs import conf, db
from teei.jobs.delivery.bell import bell
from teei.jobs.models import Node
from teei.jobs.outage import Outage
from teei.jobs.owner import entries
from teei.jobs.owner.courier import Courier
from teei.jobs.owner.lease import Deposed, OwnerLease
from teei.jobs.owner.owner import PASS_EVERY, Owner
from teei.jobs.presence import Presence
from teei.jobs.worker import process

logger = logging.getLogger("jobs")

#: If we could not look at the database for this long, workers may not have been able to renew either.
BLIND_SPOT = timedelta(seconds=5)

CLOCK = "SELECT clock_timestamp() AS now, pg_postmaster_start_time() AS up_since"


class Candidate:
    def __init__(self, app: Celery) -> None:
        self._table = entries.read(app)
        self._presence = Presence(Node.Kind.BEAT, process.name(), table=self._table.digest)
        self._lease = OwnerLease(self._presence.id, self._presence.name)
        self._owner: Owner | None = None
        self._courier: Courier | None = None
        self._outage = Outage("schedule")
        self._last_look: datetime | None = None
        self._reachable_since: datetime | None = None
        self._introduced = False
        for name, problem in self._table.problems.items():
            logger.error("CELERY_BEAT_SCHEDULE[%r] cannot be applied: %s", name, problem)

    def tick(self) -> float:
        """Do what is due, and return the seconds until the next call. No error ends the process."""
        try:
            pause = self._tick()
        except Deposed:
            logger.warning("Another beat has taken over the schedule. Standing by.")
            self._step_down()
            return 0
        except Exception as error:
            self._outage.failed(error, expected=isinstance(error, db.OUTAGE))
            db.disconnect()
            return PASS_EVERY
        self._outage.ended()
        return pause

    def withdraw(self) -> None:
        db.disconnect()  # The signal may have cut a statement short.
        with suppress(*db.OUTAGE):
            self._presence.leave()
            self._lease.release()
        self._step_down()  # Last, because the courier may be waiting for the broker.

    def _tick(self) -> float:
        now, reachable_since = self._look()
        self._presence.report(broker_error=bell.outage.error if self._owner else "")
        if conf.deployment() != conf.owner():
            return Node.REPORT_EVERY
        if not self._owner:
            self._stand()
        if not self._owner:
            return PASS_EVERY
        self._lease.renew()
        return self._owner.make_pass(now, reachable_since)

    def _stand(self) -> None:
        if not self._introduced:
            self._table.introduce()
        if self._lease.take():
            logger.info("This beat (%s) owns the schedule.", self._presence.name)
            self._courier = Courier()
            self._courier.start()
            self._owner = Owner(self._lease, self._table, self._courier.wake)
        elif not self._introduced:
            logger.info("Another beat owns the schedule. Standing by.")
        self._introduced = True

    def _step_down(self) -> None:
        if self._owner and self._courier:
            self._owner.stop()
            self._courier.stop()
        self._owner = self._courier = None

    def _look(self) -> tuple[datetime, datetime]:
        """The time, and since when the database has been there without a break."""
        (clock,) = db.rows(CLOCK)
        now = clock["now"]
        if self._last_look and now - self._last_look > BLIND_SPOT:
            self._reachable_since = now
        self._last_look = now
        return now, max(clock["up_since"], self._reachable_since or clock["up_since"])
