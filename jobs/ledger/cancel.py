"""Somebody ends a run: an operator by its id, or Celery's revoke command by its task id."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import OperationalError
from django.db.models import Q, QuerySet

from teei.jobs import db
from teei.jobs.errors import Refused
from teei.jobs.ledger import stop
from teei.jobs.ledger.claim import Claim
from teei.jobs.ledger.finish import AttemptResult, end_attempt
from teei.jobs.ledger.journal import log
from teei.jobs.ledger.reap import evict
from teei.jobs.models import Attempt, AttemptOutcome, Ticket
from teei.jobs.text import storable

#: Who revoked a task, unless the sender says. Flower does not.
NOBODY = "a Celery command, as from Flower"

# A slot that has had an attempt is left to `cancel_run`, whose signal closes its check-in.
LOCK_WAITING = """
SELECT run_id, cursor_id, job, started_at, fence FROM teei_jobs_ticket
WHERE run_id = ANY(%(ids)s::uuid[]) AND claimed_at IS NULL AND (started_at IS NULL OR origin <> 'schedule')
FOR UPDATE SKIP LOCKED
"""

# Else `finish` would work out the summary again for each run that was being retried.
DROP_SETBACKS = "DELETE FROM teei_jobs_setback WHERE run_id = ANY(%(ids)s::uuid[]) AND failed RETURNING run_id"

CANCEL_WAITING = """
SELECT count(teei_jobs_finish_v1(run_id, fence, 'cancelled', %(reason)s, cut_off => true))
FROM teei_jobs_ticket WHERE run_id = ANY(%(ids)s::uuid[])
"""


def cancel_waiting(
    run_ids: Sequence[UUID], reason: str, *, reaching_children: bool = True
) -> tuple[list[dict[str, Any]], set[tuple[int | None, str]]]:
    """Inside a transaction, end those of these runs that nothing holds. It waits for no ticket.

    Returns them, and what the caller must pass to `summarise`.
    """
    waiting = db.rows(LOCK_WAITING, ids=list(run_ids))
    ids = [row["run_id"] for row in waiting]
    counted = {row["run_id"] for row in db.rows(DROP_SETBACKS, ids=ids)}
    db.rows(CANCEL_WAITING, ids=ids, reason=storable(reason.strip(), 500))
    if reaching_children:
        stop.mark([row["run_id"] for row in waiting if row["fence"]], reason, at_once=True)
    return waiting, {(row["cursor_id"], row["job"]) for row in waiting if row["run_id"] in counted}


def cancel_run(tickets: QuerySet[Ticket], reason: str, *, who: str, why: str) -> bool:
    """End the run with this ticket, rolling back its attempt's open transaction. False if there is none.

    Its children are marked, and are cancelled within a second.
    """
    for tries in range(25):
        try:
            with db.atomic():
                if ticket := _lock(tickets, evicting=tries > 0):
                    result = AttemptResult(AttemptOutcome.CANCELLED, storable(reason.strip(), 500))
                    end_attempt(Claim.of(ticket), result)
                    stop.mark([ticket.pk], reason, at_once=True)
                    log("cancel", ticket.job, who, why, cursor_id=ticket.cursor_id, run_id=ticket.pk)
                return ticket is not None
        except OperationalError as error:
            if getattr(error.__cause__, "sqlstate", None) != "55P03":
                raise
    raise Refused("That run is held by a transaction that this database role may not end. Grant it pg_signal_backend.")


def _lock(tickets: QuerySet[Ticket], *, evicting: bool) -> Ticket | None:
    """Queue for the lock right behind the eviction. Otherwise the attempt would store that as its failure first."""
    (before,) = db.rows("SELECT current_setting('lock_timeout') AS timeout, set_config('lock_timeout', '200', true)")
    if evicting and (ticket := tickets.first()):
        evict(Claim.of(ticket))
    ticket = tickets.select_for_update().first()
    db.rows("SELECT set_config('lock_timeout', %(timeout)s, true)", timeout=before["timeout"])
    return ticket


def revoke(task_ids: Iterable[object], *, terminate: bool = False, who: str = "", why: str = "") -> None:
    """Every worker hears of it, and the first does it. As in Celery, only `terminate` ends a running attempt."""
    ids = []
    for task_id in task_ids:
        with suppress(ValueError):  # Any text can be a task id, but not a run's.
            ids.append(UUID(str(task_id)))
    tickets = Ticket.objects.filter(Q(pk__in=ids, message_id=None) | Q(message_id__in=ids))
    tickets = tickets if terminate else tickets.filter(claimed_at=None)
    reason = f"{'Terminated' if terminate else 'Revoked'} by {who or NOBODY}. {why}"
    for run_id in tickets.values_list("pk", flat=True):
        cancel_run(tickets.filter(pk=run_id), reason, who=who or NOBODY, why=why)


def was_cancelled(claim: Claim) -> bool:
    """Whether that is how the attempt lost its run, which may since have been retried."""
    return Attempt.objects.filter(run=claim.run_id, fence=claim.fence, outcome=AttemptOutcome.CANCELLED).exists()
