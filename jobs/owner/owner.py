"""One pass of the owner. It costs what is due, not what exists, and takes the time as an argument."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta

from teei.jobs import db, retention
from teei.jobs.ledger import reaping, skipping
from teei.jobs.owner import cursors, firing, pins
from teei.jobs.owner.entries import Table
from teei.jobs.owner.lease import OwnerLease
from teei.jobs.owner.polling import Pollers

PASS_EVERY = 0.5
#: An edit made with save() is seen by the next pass; one made with QuerySet.update(), by then or when the task is due.
SCAN_EVERY = timedelta(seconds=5)
PRUNE_EVERY = 3600
#: Rows handled in one transaction, which has to stay far shorter than the lease.
CHUNK = 250

GLANCE = """
SELECT (SELECT last_update FROM django_celery_beat_periodictasks) AS edited_at,
    (SELECT min(wake_at) FROM teei_jobs_cursor) AS wake_at,
    EXISTS (SELECT FROM teei_jobs_ticket WHERE claimed_at IS NOT NULL AND lease_until <= %(now)s) AS silent,
    EXISTS (SELECT FROM teei_jobs_ticket WHERE late_at <= %(now)s)
        OR EXISTS (SELECT FROM teei_jobs_ticket WHERE answer_by <= %(now)s AND sent_at IS NOT NULL) AS overdue
"""


class Owner:
    def __init__(self, lease: OwnerLease, table: Table, ring: Callable[[], None] = lambda: None) -> None:
        self._lease = lease
        self._table = table
        self._ring = ring
        self._pollers = Pollers(table)
        self._edited_at: datetime | None = None
        self._scanned_at: datetime | None = None
        self._in_step_at: object = None
        self._pinned = False
        self._prune_at = time.monotonic() + PRUNE_EVERY / 60  # Soon, for a beat that is restarted every hour.

    def make_pass(self, now: datetime, reachable_since: datetime) -> float:
        """Returns the seconds until the next pass should start."""
        began = time.monotonic()
        (glance,) = db.rows(GLANCE, now=now)
        if glance["silent"]:
            self._reap(now, reachable_since)
        if glance["overdue"]:
            with self._lease.transaction():
                skipping.settle_overdue(now)
        wake_at = glance["wake_at"]
        if wake_at and wake_at <= now and self._pinned:
            self._fire(now)
        if not self._scanned_at or now - self._scanned_at >= SCAN_EVERY or glance["edited_at"] != self._edited_at:
            self._follow_rows(now)
            self._edited_at, self._scanned_at = glance["edited_at"], now
            return 0
        if self._pollers.have_news:
            with self._lease.transaction():
                self._pollers.deliver(now)
            self._ring()
        if time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + PRUNE_EVERY  # First, so that a failure here costs one pass an hour.
            with self._lease.transaction():
                retention.enqueue_if_due()
        until_due = (wake_at - now).total_seconds() if wake_at else PASS_EVERY
        return max(0, min(until_due, PASS_EVERY) - (time.monotonic() - began))

    def stop(self) -> None:
        self._pollers.stop()

    def _reap(self, now: datetime, reachable_since: datetime) -> None:
        if suspects := reaping.expired(now, reachable_since):
            with self._lease.transaction():
                reaping.reap(suspects, now)
            self._ring()

    def _fire(self, now: datetime) -> None:
        with self._lease.transaction():
            due, edited = cursors.due(now, CHUNK)
            cursors.read_again(edited, now)
            firing.fire(due, now)
        self._ring()

    def _follow_rows(self, now: datetime) -> None:
        if not self._scanned_at:
            with self._lease.transaction():
                cursors.take_over()
            # Before the pins, so that the slots due under the rows as they stand are known.
            self._read_edits(now)
        if not self._table.is_applied() and self._table.may_apply(now):
            changes = [change for change in pins.changes(self._table) if change.writes]
            for start in range(0, len(changes), CHUNK):
                with self._lease.transaction():
                    pins.apply(changes[start : start + CHUNK], now)
            with self._lease.transaction():
                self._table.mark_applied()
        self._pinned = True
        self._read_edits(now)
        self._pollers.follow()

    def _read_edits(self, now: datetime) -> None:
        versions = cursors.versions()
        if versions == self._in_step_at:
            return
        if orphans := cursors.orphans():
            with self._lease.transaction():
                pins.restore([cursor for cursor in orphans if cursor.is_pinned], now)
                cursors.detach([cursor for cursor in orphans if not cursor.is_pinned], now)
        edited = cursors.edited()
        self._in_step_at = None if orphans or edited else versions
        for start in range(0, len(edited), CHUNK):
            with self._lease.transaction():
                cursors.read_again(edited[start : start + CHUNK], now)
            self._ring()
