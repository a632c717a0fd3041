"""A beat's or a worker's row in the list of nodes, which tells the owner and health who is there."""

import logging
import platform
import socket
import time
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

from django.db.models.functions import Now

from teei.jobs import conf, db
from teei.jobs.compat.versions import installed
from teei.jobs.models import Node

logger = logging.getLogger("jobs")

#: The id of this worker's node. A child that was forked has it too; one that was spawned goes by its lease alone.
this_worker: UUID | None = None

# A pooler makes up the process id that it tells its client. The lock is shared, so that a session which a broken link
# has left behind cannot keep it from the next.
SHOW_LIFE = """
SELECT pg_advisory_lock_shared(hashtext('teei:node'), hashtext(%(node)s::uuid::text))
WHERE pg_backend_pid() = %(told)s::bigint
"""

# A node, an attempt or an owner that has been heard from since the challenge began is spared. So is an attempt of
# release 1, which leaves `node` and `renewed_at` as an earlier attempt had them.
DECLARE_DEAD = """
WITH dead AS (
    UPDATE teei_jobs_node SET stopped = true, died_at = clock_timestamp() WHERE id IN (
        SELECT id FROM teei_jobs_node WHERE id = %(node)s AND NOT stopped AND last_seen < %(since)s
            AND pg_try_advisory_xact_lock(hashtext('teei:node'), hashtext(%(node)s::uuid::text))
        FOR NO KEY UPDATE SKIP LOCKED
    ) RETURNING id
), attempts AS (
    UPDATE teei_jobs_ticket SET lease = '0', lease_until = least(lease_until, clock_timestamp()) WHERE run_id IN (
        SELECT run_id FROM teei_jobs_ticket
        WHERE claimed_at IS NOT NULL AND node = (TABLE dead) AND renewed_at BETWEEN claimed_at AND %(since)s
        FOR NO KEY UPDATE SKIP LOCKED
    )
), schedule AS (
    UPDATE teei_jobs_lease SET expires_at = least(expires_at, clock_timestamp())
    WHERE node = (TABLE dead) AND last_seen < %(since)s
)
TABLE dead
"""


class Presence:
    def __init__(self, kind: Node.Kind, name: str, id: UUID | None = None, **facts: Any) -> None:
        self.id = id or uuid4()
        self.name = name
        versions = {package: installed(package) for package in ("teei", "Celery", "Django")}
        versions["Python"] = platform.python_version()
        self._facts = {"kind": kind, "name": name, "host": socket.gethostname(), "versions": versions, **facts}
        self._reported: dict[str, Any] | None = None
        self._due = 0.0

    def report(self, **news: Any) -> None:
        """Write if there is news or it is time to. The long list of task names is written only once."""
        if news == self._reported and time.monotonic() < self._due:
            return
        if not Node.objects.filter(pk=self.id).update(last_seen=Now(), stopped=False, died_at=None, **news):
            here = {"deployment": conf.deployment(), "owner": conf.owner(), "armed": conf.armed()}
            Node.objects.create(pk=self.id, started_at=Now(), last_seen=Now(), **here, **self._facts, **news)
        self._reported, self._due = news, time.monotonic() + Node.REPORT_EVERY

    def leave(self) -> None:
        Node.objects.filter(pk=self.id).update(last_seen=Now(), stopped=True, died_at=None, holds=None)


def show_life(node: UUID, backend_pid: int) -> bool:
    """For as long as this session lasts. False behind a pooler, where it would outlast the process."""
    return bool(db.rows(SHOW_LIFE, node=node, told=backend_pid))


def declare_dead(node: Node, challenged_since: datetime) -> None:
    """End the leases of a node that has not answered. If that is a mistake, its next report brings it back."""
    if db.rows(DECLARE_DEAD, node=node.pk, since=challenged_since):
        logger.warning("The %s %s has lost its database session, and has not come back.", node.kind, node.name)
