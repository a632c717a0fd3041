"""Stopping and cancelling a run together with its children.

A stopped run starts nothing new. It ends once no attempt has it and its children have ended, so by then all is quiet.
Whoever marks it, and each attempt that lets go, carries out what can be. The owner's repair does what they left.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import transaction

from teei.jobs import conf, db
from teei.jobs.delivery import locks
from teei.jobs.errors import Refused
from teei.jobs.ledger import stop as marks
from teei.jobs.ledger.cancel import cancel_run, cancel_waiting
from teei.jobs.ledger.finish import finish_waiting
from teei.jobs.ledger.journal import log
from teei.jobs.ledger.summaries import summarise
from teei.jobs.models import Child, RunOutcome, Stop, Ticket
from teei.jobs.policies import registry

BATCH = 1000
#: Whom the log of a running child names, beside the reason that names who cancelled the flow.
BY_ITS_PARENT = "its parent"

ANY = "SELECT 1 FROM teei_jobs_stop LIMIT 1"

ENDABLE = """
SELECT s.run_id, s.reason FROM teei_jobs_stop s, LATERAL (
    SELECT FROM teei_jobs_ticket WHERE run_id = s.run_id AND claimed_at IS NULL AND (s.at_once OR NOT EXISTS (
        SELECT FROM teei_jobs_child c, LATERAL (SELECT FROM teei_jobs_ticket WHERE run_id = c.run_id OFFSET 0) live
        WHERE c.parent_id = s.run_id
    )) FOR UPDATE SKIP LOCKED
) t LIMIT %(batch)s
"""

# A child that was being started as its parent was marked, or that an operator has retried since.
UNMARKED = """
SELECT DISTINCT s.run_id, s.reason, s.at_once FROM teei_jobs_stop s, LATERAL (
    SELECT FROM teei_jobs_child c WHERE parent_id = s.run_id
        AND EXISTS (SELECT FROM teei_jobs_ticket WHERE run_id = s.run_id OFFSET 0)
        AND EXISTS (SELECT FROM teei_jobs_ticket WHERE run_id = c.run_id OFFSET 0)
        AND NOT EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = c.run_id OFFSET 0)
    LIMIT 1
) c
"""

FORGET = """
DELETE FROM teei_jobs_stop WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM teei_jobs_stop s WHERE NOT EXISTS (SELECT FROM teei_jobs_ticket WHERE run_id = s.run_id OFFSET 0)
    FOR UPDATE SKIP LOCKED
))
"""


def stop(run_id: UUID, *, who: str, why: str = "") -> bool:
    """False if it has ended already."""
    with db.atomic():
        if not (ticket := Ticket.objects.filter(pk=run_id).first()):
            return False
        if not marks.is_stopped(run_id):
            marks.mark([run_id], f"Stopped by {who}. {why}", at_once=False)
            log("stop", ticket.job, who, why, cursor_id=ticket.cursor_id, run_id=run_id)
    _follow_up()
    return True


def cancel(run_id: UUID, *, who: str, why: str = "") -> bool:
    """False if it has ended already."""
    tickets, reason = Ticket.objects.filter(pk=run_id), f"Cancelled by {who}. {why}"
    if cancel_run(tickets.filter(started_at=None), reason, who=who, why=why):
        locks.free_on_commit(run_id)
    elif not cancel_run(tickets, reason, who=who, why=why):
        return False
    if Child.objects.filter(parent=run_id).exists():
        _follow_up()
    return True


def cancel_locked(run_ids: Sequence[UUID], reason: str) -> None:
    """Waiting runs whose tickets the caller's transaction has locked, with their children."""
    if run_ids:
        marks.mark(run_ids, reason, at_once=True)
        _follow_up()


def carry_out(*, batches: int = 1000) -> None:
    """Any process may, at any time. With nothing to stop it costs one small query."""
    if not db.call(ANY):
        return
    for row in db.rows(UNMARKED):
        marks.mark([row["run_id"]], row["reason"], at_once=row["at_once"])
    _end_waiting(batches)
    running = Ticket.objects.exclude(claimed_at=None).values("pk")
    for run_id, reason in Stop.objects.filter(at_once=True, run__in=running).values_list("run", "reason"):
        # Its mark may have gone meanwhile, with an end and a retry.
        marked = Stop.objects.filter(run=run_id, at_once=True).values("run")
        with suppress(Refused):  # Its transaction will end some time, and it starts no other.
            cancel_run(Ticket.objects.filter(pk__in=marked), reason, who=BY_ITS_PARENT, why=reason)
    db.rows(FORGET)


def _follow_up() -> None:
    """A caller's transaction may hold a ticket that a child needs in order to end, so it must not wait for a child."""
    if db.connection().in_atomic_block:
        _end_waiting(1000)
    transaction.on_commit(lambda: carry_out(), conf.database(), robust=True)


def _end_waiting(batches: int) -> None:
    for _ in range(batches):
        with db.atomic():
            if not (found := db.rows(ENDABLE, batch=BATCH)):
                return
            _end(found)


def _end(found: list[dict[str, Any]]) -> None:
    by_reason, changed = defaultdict(list), set()
    for run_id, reason in {row["run_id"]: row["reason"] for row in found}.items():
        by_reason[reason].append(run_id)
    for reason, ids in by_reason.items():
        cancelled, subjects = cancel_waiting(ids, reason, reaching_children=False)
        changed |= subjects
        for row in cancelled:
            if not row["started_at"] and registry.policy(row["job"]).may_lock_when_sent:
                locks.free_on_commit(row["run_id"])
        for run_id in set(ids) - {row["run_id"] for row in cancelled}:
            finish_waiting(run_id, RunOutcome.CANCELLED, reason)
    summarise(changed)
    Stop.objects.filter(run__in=[row["run_id"] for row in found]).delete()
