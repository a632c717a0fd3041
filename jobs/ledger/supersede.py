"""`catch_up="latest"`: a new slot replaces the one that is still waiting for its first claim."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from teei.jobs import db
from teei.jobs.ledger.open import Draft
from teei.jobs.ledger.skip import Gap
from teei.jobs.models import Cursor, Node, Skip
from teei.jobs.timetable import Span

# One that a worker is claiming at this moment is locked, and so is left to run. One whose countdown is still running
# has not had its chance. Each cursor is a probe of an index: a burst's tickets come faster than statistics do.
WAITING = """
SELECT t.run_id, t.cursor_id, t.slot, t.job, t.queue, t.lane, t."group", t.deployment, t.exclusive, t.sent_at,
    t.late_at, r.arguments, r.options, r.context IS NOT NULL AS hooked,
    t.exclusive AND EXISTS (
        SELECT FROM teei_jobs_ticket o WHERE o.cursor_id = t.cursor_id AND o.exclusive AND o.started_at IS NOT NULL
    ) AS blocked
FROM unnest(%(cursors)s::bigint[]) c (id), LATERAL (
    SELECT * FROM teei_jobs_ticket WHERE cursor_id = c.id AND origin = 'schedule' AND fence = 0 AND due_at <= %(now)s
    ORDER BY due_at FOR UPDATE SKIP LOCKED
) t, LATERAL (SELECT arguments, options, context FROM teei_jobs_run WHERE id = t.run_id LIMIT 1) r
ORDER BY t.slot
"""

# The waiting run becomes the new slot's. It keeps its place in its lane, and the message that is already queued for
# it: so workers that are down for a hundred slots come back to one message.
MOVE = """
WITH new AS (
    SELECT * FROM json_to_recordset(%(moves)s::json) AS new (id uuid, slot timestamptz, max_late float8, grace float8)
), moved AS (
    UPDATE teei_jobs_ticket t SET
        slot = new.slot, urgent = true, late_at = new.slot + new.max_late * interval '1 s',
        answer_by = coalesce(t.answer_by, new.slot + new.grace * interval '1 s')
    FROM new WHERE t.run_id = new.id
)
UPDATE teei_jobs_run r SET slot = new.slot, created_at = statement_timestamp(), undispatched_at = NULL
FROM new WHERE r.id = new.id AND r.id = ANY(ARRAY(SELECT id FROM new))
"""

SKIP = "SELECT teei_jobs_finish_v1(id, 0, 'skipped', '', 'superseded') FROM unnest(%(runs)s::uuid[]) AS id"
# Their slots are recorded as ranges instead.
FORGET = "DELETE FROM teei_jobs_run WHERE id = ANY(%(runs)s::uuid[])"

SAME = ("job", "lane", "group", "deployment", "exclusive", "arguments", "options")


def supersede(drafts: Sequence[tuple[Cursor, Draft]], now: datetime) -> tuple[list[tuple[Cursor, Draft]], list[Gap]]:
    """Returns the drafts that still need a run of their own, and the slots that were replaced."""
    latest = {cursor.pk: (cursor, draft) for cursor, draft in drafts if _supersedes(cursor, draft, now)}
    waiting = db.rows(WAITING, cursors=list(latest), now=now) if latest else []
    known = _known_to_workers() if any(latest[old["cursor_id"]][1].policy.plain for old in waiting) else set()
    moves: dict[int, dict[str, Any]] = {}
    dropped, gaps = [], []
    for old in waiting:
        cursor, draft = latest[old["cursor_id"]]
        policy, new = draft.policy, draft.record()
        # Only running it frees a lock that its base class took. A worker that is not ours runs it unseen.
        must_run = old["hooked"] and policy.may_lock_when_sent and (not policy.plain or policy.name in known)
        if cursor.pk not in moves and _message_will_do(old, new, draft, known, now):
            max_late = None if must_run else new["max_late"]
            grace = None if new["grace"] is None else new["grace"] + policy.offset(cursor.name).total_seconds()
            moves[cursor.pk] = {"id": old["run_id"], "slot": new["slot"], "max_late": max_late, "grace": grace}
        elif must_run:
            continue
        else:
            dropped.append(old["run_id"])
        gaps.append(Gap(cursor, Span(old["slot"], old["slot"], 1), _why(old)))
    if dropped:
        db.rows(SKIP, runs=dropped)
        db.rows(FORGET, runs=dropped)
    if moves:
        db.rows(MOVE, moves=json.dumps(list(moves.values()), default=str))
    moved = {latest[cursor_id][1].id for cursor_id in moves}
    return [(cursor, draft) for cursor, draft in drafts if draft.id not in moved], gaps


def _supersedes(cursor: Cursor, draft: Draft, now: datetime) -> bool:
    """Not a slot that is opened before its jitter has passed, as when its timing goes. Every polled one is, though."""
    is_early = cursor.kind != "polled" and (draft.slot or now) + draft.policy.offset(cursor.name) > now
    return draft.policy.catch_up == "latest" and not is_early


def _message_will_do(old: dict[str, Any], new: dict[str, Any], draft: Draft, known: set[str], now: datetime) -> bool:
    old = {**old, "options": json.loads(old["options"] or "null")}
    if (draft.due_at or now) > now or any(old[name] != new[name] for name in SAME):
        return False
    if new["queue"] not in ("", old["queue"]) and not draft.options.get("exchange"):  # Its route has changed.
        return False
    # A worker without our apps may have run a plain task's message unseen, and Celery drops one that has expired.
    was_sent = old["sent_at"] or old["hooked"]
    return not (draft.policy.plain and was_sent) or (draft.policy.name in known and not old["late_at"])


def _why(old: dict[str, Any]) -> Skip:
    if old["blocked"]:
        return Skip.OVERLAP
    return Skip.UNANSWERED if old["deployment"] and old["sent_at"] else Skip.SUPERSEDED


def _known_to_workers() -> set[str]:
    lists = Node.objects.filter(kind=Node.Kind.WORKER).values_list("tasks", flat=True).distinct()
    return {name for names in lists for name in names}
