"""Decides when silence means loss: only after a challenge, during which a new connection could have answered.

A suspect is a node whose session is missing, or an attempt whose lease has run out. Nothing is sent to it. A live node
notices by itself that its session has gone, and a live attempt never stops trying to renew.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from teei.jobs import db
from teei.jobs.db import own
from teei.jobs.db.bookmarks import Bookmarks
from teei.jobs.db.outage import Outage
from teei.jobs.ledger import nodes, reap
from teei.jobs.models import Node

#: After an outage of the database every session is missing. The processes have this long to come back.
SETTLE = timedelta(seconds=4)
#: If we could not look at the database for this long, workers may not have been able to renew either.
BLIND_SPOT = timedelta(seconds=5)
#: So many nodes make the challenges, and new connections for them, however large the fleet.
JUDGES = 3

# It writes nothing, but is refused, or has to wait, whenever a renewal would.
LOOK = """
WITH nothing AS (UPDATE teei_jobs_ticket SET lease = lease WHERE false)
SELECT clock_timestamp() AS now, pg_postmaster_start_time() AS up_since,
    ARRAY(
        SELECT id FROM teei_jobs_node WHERE CASE WHEN has_session AND NOT stopped AND id <> %(node)s
            THEN pg_try_advisory_xact_lock(hashtext('teei:node'), hashtext(id::text)) END
    ) AS missing
"""

# Beats first, since the owner sends what was lost. Then the oldest, which have watched the database the longest.
IS_JUDGE = """
SELECT count(*) < %(judges)s AS is_judge FROM teei_jobs_node other, teei_jobs_node me
WHERE me.id = %(node)s AND (other.kind, other.started_at, other.id) < (me.kind, me.started_at, me.id)
    AND other.has_session IS NOT NULL AND NOT other.stopped AND other.id <> ALL(%(missing)s::uuid[])
    AND other.last_seen > statement_timestamp() - interval '4.5 s'
"""

# An answer also needs a new connection, room on the disk, and any synchronous standby.
TRIAL = "UPDATE teei_jobs_node SET stopped = stopped WHERE id = %(node)s"


@dataclass
class Challenge:
    since: datetime
    lasts: timedelta = Node.CHALLENGE

    def allow_for(self, delay: timedelta) -> None:
        """What has held the challenger up may have held up the answer."""
        self.lasts = max(self.lasts, 3 * delay)

    def is_over(self, now: datetime) -> bool:
        return now - self.since >= self.lasts


class Challenges:
    """One process's memory of the database, and of whom it suspects."""

    def __init__(self, node: UUID) -> None:
        self._node = node
        self._open: dict[Hashable, Challenge] = {}
        self._leases = Bookmarks("leases")
        self._looked_at: datetime | None = None
        self._watching_since: datetime | None = None
        self._has_seen_an_outage = False
        self._trials = Outage("write on a new connection, so no attempt is given up for now")
        self.missing: set[UUID] = set()

    def look(self, pause: float) -> bool:
        """Call again after that `pause`, or sooner. Returns whether there may be lost work to send."""
        (seen,) = db.call(LOOK, node=self._node)
        now, missed = seen["now"], self.missing
        if self._looked_at and now - self._looked_at > BLIND_SPOT:
            self.interrupt()
        late = now - (self._looked_at or now) - timedelta(seconds=pause)
        self._looked_at, self._watching_since = now, self._watching_since or now
        fit_since = self._watching_since if self._has_seen_an_outage else seen["up_since"]
        self.missing = set(seen["missing"])

        self._leases.look()
        lapsed = reap.expired(now, fit_since) if self._leases.has_any_by(now, "leases") else []
        suspects = {(t.pk, t.fence, t.lease_until): t for t in lapsed if not reap.is_beyond_doubt(t)}
        absent = {(node.pk, node.last_seen): node for node in self._absent(now, self._watching_since)}
        unanswered = self._challenge({*suspects, *absent}, now, late)
        if dead := [key for key in absent if key in unanswered]:
            for key in dead:
                nodes.declare_dead(absent[key], unanswered[key])
            now = db.now()
            lapsed = reap.expired(now, fit_since)
        lost = {ticket for ticket in lapsed if reap.is_beyond_doubt(ticket)}
        lost.update(ticket for key, ticket in suspects.items() if key in unanswered)
        if lost:
            reap.reap(lost, now)
        return bool(lost or dead or missed - self.missing)

    def interrupt(self) -> None:
        """The database could not be used. Nothing from before counts against anybody."""
        self._open.clear()
        self._looked_at = self._watching_since = None
        self._has_seen_an_outage = True

    def _absent(self, now: datetime, watching_since: datetime) -> list[Node]:
        """One that has reported while we watched has come through whatever outage there was before."""
        missing = Node.objects.filter(pk__in=self.missing).only("name", "kind", "last_seen") if self.missing else []
        return [node for node in missing if node.last_seen > watching_since or now - watching_since >= SETTLE]

    def _challenge(self, suspects: set[Hashable], now: datetime, late: timedelta) -> dict[Hashable, datetime]:
        """Returns those whose time is up, and since when each has been challenged."""
        for challenge in self._open.values():
            challenge.allow_for(late)
        if not (suspects and self._is_judge() and self._could_answer()):
            self._open.clear()
            return {}
        tried_at = db.now()
        self._open = {suspect: self._open.get(suspect) or Challenge(tried_at) for suspect in suspects}
        for challenge in self._open.values():
            challenge.allow_for(tried_at - now)
        return {suspect: each.since for suspect, each in self._open.items() if each.is_over(tried_at)}

    def _is_judge(self) -> bool:
        return db.rows(IS_JUDGE, node=self._node, missing=list(self.missing), judges=JUDGES)[0]["is_judge"]

    def _could_answer(self) -> bool:
        try:
            with own.another() as connection:
                connection.execute(TRIAL, {"node": self._node})
        except Exception as error:
            self._trials.failed(error)
            self.interrupt()
            return False
        self._trials.ended()
        return True
