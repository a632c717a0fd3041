"""Slots that do not run. Each is stored with its reason, and neighbours with the same reason share a row."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from teei.jobs import db
from teei.jobs.models import Cursor, RunOutcome, Skip
from teei.jobs.models.runs import run_id
from teei.jobs.policies import registry
from teei.jobs.timetable import Span

RECORD = """
WITH gap AS (
    SELECT * FROM json_to_recordset(%(gaps)s::json) AS gap (
        id uuid, job text, cursor_id bigint, zone text, outcome text, skip text, reason text,
        first timestamptz, last timestamptz, count bigint, may_join boolean, unsettled boolean
    )
), joined AS (
    UPDATE teei_jobs_run r SET until = gap.last, slots = r.slots + gap.count, ended_at = statement_timestamp()
    FROM gap, LATERAL (
        SELECT id, skip, reason FROM teei_jobs_run
        WHERE cursor_id = gap.cursor_id AND origin = 'schedule' AND slot < gap.first ORDER BY slot DESC LIMIT 1
    ) previous
    WHERE gap.may_join AND NOT gap.unsettled AND previous.skip = gap.skip AND previous.reason = gap.reason
        AND r.id = previous.id
    RETURNING gap.id
)
INSERT INTO teei_jobs_run (id, job, cursor_id, zone, origin, slot, until, slots, outcome, skip, reason, unsettled,
    created_at, ended_at)
SELECT id, job, cursor_id, zone, 'schedule', first, last, count, outcome, skip, reason, unsettled,
    statement_timestamp(), statement_timestamp()
FROM gap WHERE id NOT IN (SELECT id FROM joined)
ON CONFLICT DO NOTHING
"""

# Past max_late a run that was never claimed ends as a skip. If it had been sent to another deployment, nobody there
# took it, and that is a failure to dispatch. So is a message that could not be made.
SKIP_LATE = """
WITH late AS MATERIALIZED (
    SELECT run_id, fence, send_error,
        (SELECT undispatched_at IS NOT NULL FROM teei_jobs_run WHERE id = run_id) AS unanswered
    FROM teei_jobs_ticket WHERE late_at <= %(now)s LIMIT 1000 FOR UPDATE SKIP LOCKED
)
SELECT CASE
    WHEN send_error <> ''
        THEN teei_jobs_finish_v1(run_id, fence, 'undispatched', 'Its message could not be made: ' || send_error)
    WHEN unanswered THEN teei_jobs_finish_v1(run_id, fence, 'undispatched', %(unanswered)s, 'unanswered')
    ELSE teei_jobs_finish_v1(run_id, fence, 'skipped', %(late)s, 'late') END
FROM late
"""

# The run goes on waiting: a worker there may yet come. One that still waits for its turn here has not been offered.
NOTE_UNANSWERED = """
WITH overdue AS (
    UPDATE teei_jobs_ticket SET answer_by = NULL WHERE run_id IN (
        SELECT run_id FROM teei_jobs_ticket
        WHERE least(answer_by, late_at) <= %(now)s AND answer_by IS NOT NULL AND sent_at IS NOT NULL
            AND (answer_by > sent_at OR sent_at < %(now)s - interval '5 s')
        LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
    )
    RETURNING run_id,
        CASE origin WHEN 'schedule' THEN 'cursor:' || cursor_id WHEN 'enqueue' THEN 'job:' || job END AS subject
), noted AS (
    UPDATE teei_jobs_run SET undispatched_at = %(now)s FROM overdue WHERE id = overdue.run_id
)
INSERT INTO teei_jobs_marker (subject, last_undispatched)
SELECT DISTINCT subject, %(now)s::timestamptz FROM overdue WHERE subject IS NOT NULL
ON CONFLICT (subject) DO UPDATE SET last_undispatched = excluded.last_undispatched
"""

SKIP_WAITING = """
WITH waiting AS MATERIALIZED (
    SELECT run_id FROM teei_jobs_ticket t
    WHERE cursor_id = ANY(%(cursors)s) AND origin = 'schedule' AND fence = 0
        AND NOT (job = ANY(%(may_lock)s) AND (SELECT context IS NOT NULL FROM teei_jobs_run WHERE id = t.run_id))
    FOR UPDATE
)
SELECT teei_jobs_finish_v1(run_id, 0, 'skipped', %(reason)s, %(skip)s) FROM waiting
"""


@dataclass(frozen=True)
class Gap:
    cursor: Cursor
    span: Span
    skip: Skip
    #: If there is more to say than the label of `skip`.
    reason: str = ""


def record(gaps: Sequence[Gap]) -> None:
    """Call after the runs of the same pass are stored, so that no range is stretched across one of them."""
    records, seen = [], set()
    for gap in sorted(gaps, key=lambda gap: gap.span.first):
        records.append(
            {
                "id": run_id(),
                "job": gap.cursor.job,
                "cursor_id": gap.cursor.pk,
                "zone": gap.cursor.zone,
                "outcome": RunOutcome.UNDISPATCHED if gap.skip == Skip.UNANSWERED else RunOutcome.SKIPPED,
                "skip": gap.skip,
                "reason": gap.reason or f"{gap.skip.label}.",
                "first": gap.span.first,
                "last": gap.span.last,
                "count": gap.span.count,
                "unsettled": gap.cursor.kind == "clocked" and gap.skip == Skip.LATE,  # No later slot makes up for it.
                "may_join": gap.cursor.pk not in seen,  # The statement cannot see the rows it inserts.
            }
        )
        seen.add(gap.cursor.pk)
    if records:
        db.rows(RECORD, gaps=json.dumps(records, default=str))


def skip_waiting(cursors: Sequence[Cursor], skip: Skip) -> None:
    """Skip the slots of these periodic tasks that no worker has claimed yet, but for any that may hold a lock."""
    if cursors:
        may_lock = [policy.name for cursor in cursors if (policy := registry.policy(cursor.job)).may_lock_when_sent]
        ids = [cursor.pk for cursor in cursors]
        db.rows(SKIP_WAITING, cursors=ids, may_lock=may_lock, skip=skip.value, reason=f"{skip.label}.")


def settle_overdue(now: datetime) -> None:
    """Account for the waiting runs that are past their `max_late`, or that their deployment has not taken."""
    db.rows(NOTE_UNANSWERED, now=now)
    db.rows(SKIP_LATE, now=now, late=f"{Skip.LATE.label}.", unanswered=f"{Skip.UNANSWERED.label}.")
