"""What one transaction does to one part of a bulk operation: a few statements, however many runs it has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from uuid import UUID

from teei.jobs import db
from teei.jobs.delivery import locks
from teei.jobs.errors import Refused
from teei.jobs.ledger import children
from teei.jobs.ledger.cancel import cancel_run, cancel_waiting
from teei.jobs.ledger.open import reopen
from teei.jobs.models import Bulk, Run, Ticket
from teei.jobs.operations import tenancy
from teei.jobs.policies import registry

#: It changes when a run ends, is retried, or is settled; and not when one goes from waiting to running.
VERSION = "teei_jobs_run.fence * 4 + (teei_jobs_run.outcome IS NOT NULL)::int * 2 + teei_jobs_run.unsettled::int"

LIVE = f"SELECT id, {VERSION} AS version FROM teei_jobs_run WHERE id = ANY(%(ids)s::uuid[]) AND outcome IS NULL"

LOCK_ENDED = f"""
SELECT id, cursor_id, job, {VERSION} AS version FROM teei_jobs_run
WHERE id = ANY(%(ids)s::uuid[]) AND outcome IS NOT NULL ORDER BY id FOR NO KEY UPDATE
"""

SETTLE = """
UPDATE teei_jobs_run SET unsettled = false, outcome = CASE WHEN outcome = 'uncertain' THEN %(finding)s ELSE outcome END
WHERE id = ANY(%(ids)s::uuid[])
"""

END_BACKOFF = """
UPDATE teei_jobs_ticket SET due_at = least(due_at, statement_timestamp()), parked = false WHERE run_id = ANY(ARRAY(
    SELECT run_id FROM teei_jobs_ticket WHERE run_id = ANY(%(ids)s::uuid[]) AND claimed_at IS NULL
    ORDER BY run_id FOR NO KEY UPDATE
)) RETURNING run_id
"""

HELD = """
SELECT count(*) FROM teei_jobs_ticket t, teei_jobs_state_v1(t, clock_timestamp()) s
WHERE t.run_id = ANY(%(ids)s::uuid[]) AND s.obstacle LIKE '%%paused'
"""


@dataclass
class Result:
    #: The runs that it acted on, but for any that are in the operators' log already.
    to_log: list[UUID] = field(default_factory=list)
    logged: int = 0
    #: Runs that need a transaction each.
    singly: list[UUID] = field(default_factory=list)
    held: int = 0
    refusal: str = ""
    #: The cursor id and job of each summary that is now behind.
    changed: set[tuple[int | None, str]] = field(default_factory=set)

    @property
    def done(self) -> int:
        return len(self.to_log) + self.logged


def carry_out(bulk: Bulk, versions: Mapping[UUID, int]) -> Result:
    state = bulk.filters.get("state")
    is_live = bulk.verb == "cancel" or state == "retrying"
    found = db.rows(LIVE if is_live else LOCK_ENDED, ids=list(versions))
    found = [row for row in found if is_unchanged(row["version"], versions[row["id"]])]
    ids = [row["id"] for row in found]
    if bulk.verb == "cancel":
        return _cancel(bulk, ids, alone=len(versions) == 1, running_too=state in (None, "", "running"))
    if is_live:
        result = Result([row["run_id"] for row in db.rows(END_BACKOFF, ids=ids)])
        children.mark_for_redo(result.to_log)
    else:
        result = _retry(ids) if bulk.verb == "retry" else _settle(ids, bulk.succeeded)
        result.changed = {(row["cursor_id"], row["job"]) for row in found}
    if bulk.verb == "retry":
        result.held = db.rows(HELD, ids=result.to_log)[0]["count"]
    return result


def is_unchanged(version: int, counted: int) -> bool:
    return version == counted


def _retry(ids: list[UUID]) -> Result:
    result, runs = Result(), []
    for run in Run.objects.filter(pk__in=ids).defer("arguments", "result_json", "reason").order_by("pk"):
        if refusal := tenancy.refusal(run):
            result.refusal = refusal
        else:
            runs.append(run)
    reopen(runs)
    for run in runs:
        tenancy.keep_its_own(run)
    result.to_log = [run.pk for run in runs]
    return result


def _settle(ids: list[UUID], succeeded: bool) -> Result:
    db.rows(SETTLE, ids=ids, finding="succeeded" if succeeded else "failed")
    return Result(ids)


def _cancel(bulk: Bulk, ids: list[UUID], *, alone: bool, running_too: bool) -> Result:
    reason = f"Cancelled by {bulk.who}. {bulk.why}"
    cancelled, changed = cancel_waiting(ids, reason)
    for row in cancelled:
        if not row["started_at"] and registry.policy(row["job"]).may_lock_when_sent:
            locks.free_on_commit(row["run_id"])
    result = Result([row["run_id"] for row in cancelled], changed=changed)
    rest = Ticket.objects.filter(pk__in=set(ids) - set(result.to_log))
    rest = rest if running_too else rest.filter(claimed_at=None)
    if not alone:  # Ending an attempt may mean a wait, during which no other run should be locked.
        result.singly = list(rest.values_list("pk", flat=True))
        return result
    try:
        if cancel_run(rest.filter(started_at=None), reason, who=bulk.who, why=bulk.why):
            locks.free_on_commit(ids[0])
            result.logged = 1
        else:
            result.logged = cancel_run(rest, reason, who=bulk.who, why=bulk.why)
    except Refused as refusal:
        result.refusal = str(refusal)
    return result
