"""Somebody ends a run: an operator by its id, or Celery's revoke command by its task id."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import OperationalError
from django.db.models import Q, QuerySet

from teei.jobs import db
from teei.jobs.errors import Refused
from teei.jobs.ledger.claim import Claim
from teei.jobs.ledger.finish import AttemptResult, end_attempt
from teei.jobs.ledger.journal import log
from teei.jobs.ledger.reap import evict
from teei.jobs.models import Attempt, AttemptOutcome, Ticket
from teei.jobs.text import storable

#: Who revoked a task, unless the sender says. Flower does not.
NOBODY = "a Celery command, as from Flower"

# A slot that has had an attempt is left to `cancel_run`, whose signal closes its check-in.
CANCEL_WAITING = """
WITH waiting AS MATERIALIZED (
    SELECT run_id, fence, job, started_at FROM teei_jobs_ticket
    WHERE run_id = ANY(%(ids)s::uuid[]) AND claimed_at IS NULL AND (started_at IS NULL OR origin <> 'schedule')
    ORDER BY cursor_id, job, run_id DESC FOR UPDATE SKIP LOCKED
)
SELECT run_id, job, started_at FROM waiting
WHERE teei_jobs_finish_v1(run_id, fence, 'cancelled', %(reason)s, cut_off => true)
"""


def cancel_waiting(run_ids: Sequence[UUID], reason: str) -> list[dict[str, Any]]:
    """End those of these runs that nothing holds, in one statement that waits for no ticket. Returns them."""
    return db.rows(CANCEL_WAITING, ids=list(run_ids), reason=storable(reason.strip(), 500))


def cancel_run(tickets: QuerySet[Ticket], reason: str, *, who: str, why: str) -> bool:
    """End the run with this ticket, rolling back its attempt's open transaction. False if there is none."""
    for tries in range(25):
        try:
            with db.atomic():
                if ticket := _lock(tickets, evicting=tries > 0):
                    result = AttemptResult(AttemptOutcome.CANCELLED, storable(reason.strip(), 500))
                    end_attempt(Claim.of(ticket), result)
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
