"""Marks runs as being stopped. A mark takes no lock and outlives a crash; `delivery/stops.py` carries it out."""

from collections.abc import Sequence
from uuid import UUID

from teei.jobs import db
from teei.jobs.models import Stop
from teei.jobs.text import storable

# Through children that have ended too, since theirs may go on. In one order, so that two callers do not deadlock.
MARK = """
WITH RECURSIVE family (id) AS (
    SELECT unnest(%(runs)s::uuid[])
    UNION
    SELECT c.run_id FROM family, LATERAL (SELECT run_id FROM teei_jobs_child WHERE parent_id = family.id OFFSET 0) c
)
INSERT INTO teei_jobs_stop (run_id, at_once, reason)
SELECT id, %(at_once)s, %(reason)s FROM family
WHERE EXISTS (SELECT FROM teei_jobs_ticket WHERE run_id = family.id OFFSET 0) ORDER BY id
ON CONFLICT DO NOTHING
"""


def mark(run_ids: Sequence[UUID], reason: str, *, at_once: bool) -> None:
    """Those of these runs, and of all below them, that are live."""
    db.rows(MARK, runs=list(run_ids), at_once=at_once, reason=storable(reason.strip(), 500))


def is_stopped(run_id: UUID) -> bool:
    return Stop.objects.filter(run=run_id).exists()
