"""One pass of the owner. It costs what is due, not what exists, and takes the time as an argument."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from teei.jobs import db
from teei.jobs.db.bookmarks import Bookmarks
from teei.jobs.db.outage import Outage
from teei.jobs.ledger.skip import settle_overdue
from teei.jobs.owner import firing, following
from teei.jobs.owner.lease import OwnerLease
from teei.jobs.owner.polling import Pollers
from teei.jobs.schedule import pins
from teei.jobs.schedule.entries import Table

PASS_EVERY = 0.5
#: An edit made with save() is seen by the next pass; one made with QuerySet.update(), by then or when the task is due.
SCAN_EVERY = timedelta(seconds=5)
#: How soon a pin that could not be applied, or a row that broke, is tried again.
TRY_AGAIN_EVERY = timedelta(seconds=30)
PRUNE_EVERY = 3600
#: Periodic tasks handled in one transaction, which has to stay far shorter than the lease.
CHUNK = 250

# In a burst the tables outgrow their statistics, and the planner would read one whole for each chunk.
BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off"

EDITED_AT = "SELECT (SELECT last_update FROM django_celery_beat_periodictasks) AS edited_at"


class Owner:
    def __init__(
        self,
        lease: OwnerLease,
        table: Table,
        send_ready: Callable[[], None] = lambda: None,
        prune: Callable[[], None] = lambda: None,
    ) -> None:
        self._lease, self._table, self._send_ready, self._prune = lease, table, send_ready, prune
        self._pollers = Pollers(table)
        self._bookmarks = Bookmarks("cursors", "late", "unanswered")
        self._outages: dict[str, Outage] = {}
        self.has_failed = False
        self._edited_at: datetime | None = None
        self._scanned_at: datetime | None = None
        self._tried_again_at: datetime | None = None
        self._in_step_at: object = None
        self._has_pinned = False
        self._pins_are_pending = True
        self._prune_at = time.monotonic() + PRUNE_EVERY / 60  # Soon, for a beat that is restarted every hour.
        #: When a pass last had no phase that failed.
        self.well_at = time.monotonic()

    def make_pass(self, now: datetime) -> float:
        """Returns the seconds until the next pass should start."""
        began, self.has_failed = time.monotonic(), False
        edited_at = db.call(EDITED_AT)[0]["edited_at"]
        self._bookmarks.look()
        wake_at = self._bookmarks.earliest("cursors").get("")
        pause = (wake_at - now).total_seconds() if wake_at else PASS_EVERY
        if self._bookmarks.has_any_by(now, "late") or self._bookmarks.has_any_by(now, "unanswered"):
            with self._phase("skip late runs"), self._lease.transaction():
                settle_overdue(now)
        if wake_at and wake_at <= now and self._has_pinned:
            with self._phase("fire the slots that are due"):
                self._fire(now)
        if not self._scanned_at or now - self._scanned_at >= SCAN_EVERY or edited_at != self._edited_at:
            with self._phase("follow the periodic tasks' rows"):
                self._follow_rows(now)
                self._edited_at, self._scanned_at, pause = edited_at, now, 0
        if self._pollers.have_news:
            with self._phase("fire a custom schedule"), self._lease.transaction():
                self._pollers.deliver(now)
            self._send_ready()
        if time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + PRUNE_EVERY
            with self._phase("start pruning"), self._lease.transaction():
                self._prune()
        if self.has_failed:
            return PASS_EVERY
        self.well_at = time.monotonic()
        return max(0, min(pause, PASS_EVERY) - (time.monotonic() - began))

    def stop(self) -> None:
        self._pollers.stop()

    @contextmanager
    def _phase(self, activity: str) -> Iterator[None]:
        """A phase that fails stops only itself."""
        outage = self._outages.setdefault(activity, Outage(activity))
        try:
            yield
        except Exception as error:
            if db.is_outage(error):
                raise
            self.has_failed = True
            outage.failed(error, expected=False)
        else:
            outage.ended()

    def _fire(self, now: datetime) -> None:
        with self._lease.transaction():
            db.script(BY_INDEX)
            due, edited = following.due(self._bookmarks.starts("cursors")[""], now, CHUNK)
            firing.fire(due, now)
        self._send_ready()
        self._read_again(edited, now)

    def _follow_rows(self, now: datetime) -> None:
        if not self._tried_again_at:
            with self._lease.transaction():
                following.take_over()
            # Before the pins, so that the slots due under the rows as they stand are known.
            self._read_edits(now)
        if tries_again := not self._tried_again_at or now - self._tried_again_at >= TRY_AGAIN_EVERY:
            self._tried_again_at = now
            with self._lease.transaction():
                following.try_broken_again()
        is_applied = self._table.is_applied()
        if (tries_again and self._pins_are_pending) if is_applied else self._table.may_apply(now):
            self._apply_pins(now)
        self._has_pinned = True
        self._read_edits(now)
        if abandoned := following.abandoned():  # An attempt that was running when its row went has since failed.
            with self._lease.transaction():
                following.cancel(abandoned)
        self._pollers.follow()

    def _apply_pins(self, now: datetime) -> None:
        changes, applied = [change for change in pins.changes(self._table) if change.writes], []
        for start in range(0, len(changes), CHUNK):
            with self._lease.transaction():
                applied.append(pins.apply(changes[start : start + CHUNK], now))
        with self._lease.transaction():
            self._table.mark_applied()
        self._pins_are_pending = not all(applied)

    def _read_edits(self, now: datetime) -> None:
        versions = following.versions()
        if versions == self._in_step_at:
            return
        orphans = {cursor.periodic_task_id or 0: cursor for cursor in following.orphans()}
        for chunk in following.in_chunks(list(orphans), CHUNK, now):
            with self._lease.transaction():
                following.lose_rows([orphans[row_id] for row_id in chunk], now)
        edited = following.edited()
        self._in_step_at = None if orphans or edited else versions
        self._read_again(edited, now)

    def _read_again(self, row_ids: Sequence[int], now: datetime) -> None:
        for chunk in following.in_chunks(row_ids, CHUNK, now):
            with self._lease.transaction():
                following.read_again(chunk, now)
            self._send_ready()
