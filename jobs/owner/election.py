"""One beat's life: stand by, own the schedule, ride out an outage, step down."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from celery import Celery

from teei.jobs import conf, db
from teei.jobs.db.outage import Outage
from teei.jobs.delivery.broker import broker
from teei.jobs.delivery.dispatcher import Dispatcher
from teei.jobs.ledger.nodes import Presence
from teei.jobs.lookout.thread import Lookout
from teei.jobs.models import Node
from teei.jobs.owner.lease import Deposed, OwnerLease
from teei.jobs.owner.loop import PASS_EVERY, Owner
from teei.jobs.schedule import entries

logger = logging.getLogger("jobs")

#: A beat that has not got through to the database for this many seconds is being held up.
HELD_UP_AFTER = 3.0
#: How often a standby asks for the lease while another process may have died.
EAGERLY = 0.1

#: An owner whose passes have failed for this many seconds lets another beat try, and stands back for a moment.
GIVE_UP_AFTER, STAND_BACK_FOR = 10.0, 2.0


class Candidate:
    def __init__(self, app: Celery, name: str, prune: Callable[[], None]) -> None:
        self._prune = prune
        self._table = entries.read(app)
        self._presence = Presence(Node.Kind.BEAT, name, table=self._table.digest)
        self._lease = OwnerLease(self._presence.id, self._presence.name)
        self._owner: Owner | None = None
        self._dispatcher: Dispatcher | None = None
        self._outage = Outage("schedule")
        self.lookout = Lookout(self._presence.id, on_news=self._look_for_losses, on_watch=self._outlast_a_lock)
        self._outage_at = self._outlasted_at = -math.inf
        self._ticked_at = math.inf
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
            self._outage.failed(error, expected=db.is_outage(error))
            db.disconnect()
            if db.is_outage(error):  # Another beat would do no better.
                self._outage_at = time.monotonic()
            pause = PASS_EVERY
        else:
            self._outage.ended()
        if self._keeps_failing() and not self._is_locked_out():
            logger.error("This beat has failed to schedule for %d s, so it lets another try.", GIVE_UP_AFTER)
            self._step_down()
            with suppress(Exception):  # Else the lease runs out by itself.
                self._lease.release()
            return STAND_BACK_FOR
        return pause

    def _keeps_failing(self) -> bool:
        if not (self._owner and self._dispatcher):
            return False
        has_failed = self._outage.error or self._owner.has_failed
        well_at = min(self._owner.well_at if has_failed else math.inf, self._dispatcher.failing_since)
        return time.monotonic() - max(well_at, self._outage_at) > GIVE_UP_AFTER

    def _is_locked_out(self) -> bool:
        """With a `lock_timeout` or a `statement_timeout`, a locked table shows as a failure."""
        with suppress(Exception):
            if self._lease.outlast_a_lock():
                self._outage_at = time.monotonic()
                return True
        return False

    def withdraw(self) -> None:
        db.disconnect()  # The signal may have cut a statement short.
        with suppress(*db.OUTAGE):
            self._presence.leave()
            self._lease.release()
        self.lookout.stop()
        self._step_down()  # Last, because the dispatcher may be waiting for the broker.

    def _tick(self) -> float:
        looks_out = self.lookout.has_session if self.lookout.is_alive() else None
        self._presence.report(broker_error=broker.outage.error if self._owner else "", has_session=looks_out)
        if not self._owner and time.monotonic() - self._ticked_at > HELD_UP_AFTER:
            self._outage_at = time.monotonic()
        self._ticked_at = time.monotonic()
        if conf.deployment() != conf.owner():
            return Node.REPORT_EVERY
        # After an outage, the owner gets the chance to renew.
        if not self._owner and time.monotonic() - self._outage_at > STAND_BACK_FOR:
            self._stand()
        if not self._owner:
            return EAGERLY if self.lookout.misses_someone else PASS_EVERY
        self._lease.renew()
        return self._owner.make_pass(db.now())

    def _stand(self) -> None:
        if not self._introduced:
            self._table.introduce()
        if self._lease.take():
            logger.info("This beat (%s) owns the schedule.", self._presence.name)
            self._dispatcher = Dispatcher()
            self._dispatcher.start()
            self._owner = Owner(self._lease, self._table, self._dispatcher.wake, self._prune)
        elif not self._introduced:
            logger.info("Another beat owns the schedule. Standing by.")
        self._introduced = True

    def _step_down(self) -> None:
        if self._owner and self._dispatcher:
            self._owner.stop()
            self._dispatcher.stop()
        self._owner = self._dispatcher = None

    def _look_for_losses(self) -> None:
        if dispatcher := self._dispatcher:
            dispatcher.look_for_losses()

    def _outlast_a_lock(self) -> None:
        """For the lookout's thread, when this one has not come round for a while."""
        if self._owner and time.monotonic() - max(self._ticked_at, self._outlasted_at) > HELD_UP_AFTER:
            self._outlasted_at = time.monotonic()
            self._lease.outlast_a_lock()
