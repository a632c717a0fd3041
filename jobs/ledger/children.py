"""A parent's children: what is stored of them, their reopening after a retry, and wake-ups that were missed."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from teei.jobs import db

#: How many waiting parents one repair looks at.
PAGE = 1000
FIRST = UUID(int=0)

STORED = """
SELECT c.run_id AS id, r.job, c.name, c.digest, c.number, c.waits_before, c.redo AND r.outcome IS NOT NULL AS to_reopen
FROM teei_jobs_child c LEFT JOIN LATERAL (SELECT job, outcome FROM teei_jobs_run WHERE id = c.run_id LIMIT 1) r ON true
WHERE c.parent_id = %(parent)s ORDER BY c.number
"""

# A child stores even None as JSON. So one that returned, and has no result, had one that could not be stored.
ENDINGS = """
SELECT c.run_id AS id, r.job, r.reason, r.result_json, CASE WHEN NOT c.redo THEN r.outcome END AS outcome,
    r.result_json IS NULL AND r.completed_at IS NOT NULL AS lacks_result
FROM teei_jobs_child c, LATERAL (
    SELECT job, outcome, reason, result_json, completed_at FROM teei_jobs_run WHERE id = c.run_id LIMIT 1
) r WHERE c.run_id = ANY(%(ids)s::uuid[])
"""

# Never one that may have had an effect which must not be repeated. A degraded one only if that is all there is to mend.
MARK_FOR_REDO = """
UPDATE teei_jobs_child c SET redo = true
WHERE parent_id = ANY(%(parents)s::uuid[]) AND NOT redo AND (
    SELECT CASE
        WHEN r.outcome IS NULL THEN EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = r.id)
        WHEN r.outcome = 'uncertain' THEN false
        WHEN r.outcome NOT IN ('succeeded', 'degraded') THEN true
        ELSE r.result_json IS NULL AND r.completed_at IS NOT NULL
            OR r.outcome = 'degraded' AND c.parent_id = ANY(%(degraded)s::uuid[])
    END FROM teei_jobs_run r WHERE r.id = c.run_id
)
"""

REPAIR = """
WITH page AS MATERIALIZED (
    SELECT run_id, waits_for FROM teei_jobs_ticket WHERE waits_for > %(after)s ORDER BY waits_for LIMIT %(page)s
), missed AS MATERIALIZED (
    SELECT t.run_id, t.waits_for FROM page, LATERAL (
        SELECT run_id, waits_for FROM teei_jobs_ticket WHERE run_id = page.run_id AND waits_for = page.waits_for
            AND NOT EXISTS (SELECT FROM teei_jobs_ticket WHERE run_id = page.waits_for)
        FOR NO KEY UPDATE SKIP LOCKED
    ) t
)
SELECT (SELECT waits_for FROM page ORDER BY waits_for OFFSET %(page)s - 1) AS last,
    (SELECT count(teei_jobs_await_v1(run_id, waits_for)) FROM missed)
"""


@dataclass(frozen=True)
class Stored:
    id: UUID
    job: str
    name: str
    digest: UUID
    number: int
    waits_before: int
    to_reopen: bool = False


@dataclass(frozen=True)
class Ending:
    id: UUID
    job: str
    reason: str
    result_json: str | None
    #: None while it is live, or is about to be reopened.
    outcome: str | None
    lacks_result: bool

    @property
    def is_bad(self) -> bool:
        return self.lacks_result or self.outcome not in ("succeeded", "degraded")


def stored(parent: UUID) -> list[Stored]:
    return [Stored(**row) for row in db.rows(STORED, parent=parent)]


def endings(ids: Sequence[UUID]) -> dict[UUID, Ending]:
    return {row["id"]: Ending(**row) for row in db.rows(ENDINGS, ids=list(ids))} if ids else {}


def mark_for_redo(parents: Sequence[UUID], degraded: Sequence[UUID] = ()) -> None:
    """For an operator's retry. Each is reopened only when its parent starts it again, which new code may never do."""
    db.rows(MARK_FOR_REDO, parents=list(parents), degraded=list(degraded))


def repair_wake_ups(after: UUID) -> UUID:
    """For children that release 1 has ended, or a transaction with an old snapshot. Returns where to go on."""
    return db.rows(REPAIR, after=after, page=PAGE)[0]["last"] or FIRST
