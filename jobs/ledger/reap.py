"""Taking a run away from an attempt that may be dead, or frozen in the middle of a transaction."""

import logging
from collections.abc import Collection, Sequence
from datetime import datetime
from uuid import UUID

from django.db import ProgrammingError
from django.db.models import F

from teei.jobs import db
from teei.jobs.db.isolation import together_or_alone
from teei.jobs.db.outage import Outage
from teei.jobs.ledger.claim import Claim
from teei.jobs.ledger.finish import AttemptResult, end_attempt
from teei.jobs.models import AttemptOutcome, Ticket

logger = logging.getLogger("jobs")

BATCH = 200

# A reaper that freezes must not keep the tickets from the next.
GIVE_WAY = "SET LOCAL idle_in_transaction_session_timeout = '3s'"

_privilege = Outage("end a frozen worker's transaction (GRANT pg_signal_backend to the role that logs in)")
_ending = Outage("end a lost attempt")


def expired(now: datetime, reachable_since: datetime) -> list[Ticket]:
    """Attempts whose lease ran out, although the database has been there for a whole lease to renew it."""
    silent = Ticket.objects.filter(claimed_at__isnull=False, lease_until__lte=now)
    had_the_chance = silent.filter(lease__lte=now - reachable_since) | silent.filter(lease_until__gte=F("deadline"))
    return list(had_the_chance[:BATCH])


def is_beyond_doubt(ticket: Ticket) -> bool:
    """Of an expired attempt: its process is known to be dead, or its time is up. No renewal could save it."""
    return not ticket.lease or _is_out_of_time(ticket)


def reap(suspects: Collection[Ticket], now: datetime) -> None:
    """Any process may. An attempt that holds a transaction open is evicted now, and reaped at the next look."""
    still_silent = Ticket.objects.filter(lease_until__lte=now)

    def end(run_ids: Sequence[UUID]) -> None:
        db.script(GIVE_WAY)
        for ticket in still_silent.filter(pk__in=run_ids).select_for_update(skip_locked=True):
            result = _result(ticket)
            end_attempt(Claim.of(ticket), result)
            logger.warning("Attempt %d of %s (run %s): %s", ticket.attempt, ticket.job, ticket.pk, result.reason)

    ids = [ticket.pk for ticket in suspects]
    together_or_alone(ids, end, lambda _, error: _ending.failed(error, expected=False))
    for ticket in still_silent.filter(pk__in=ids):
        evict(Claim.of(ticket))


def evict(claim: Claim) -> None:
    """Roll back whatever the attempt has open, and so free its ticket and its uncommitted keys."""
    try:
        db.end_transactions(claim.tag)
    except ProgrammingError as error:
        _privilege.failed(error)


def _is_out_of_time(ticket: Ticket) -> bool:
    return bool(ticket.deadline and ticket.lease_until and ticket.lease_until >= ticket.deadline)


def _result(ticket: Ticket) -> AttemptResult:
    if ticket.deadline and ticket.claimed_at and _is_out_of_time(ticket):
        return timed_out((ticket.deadline - ticket.claimed_at).total_seconds())
    return AttemptResult(AttemptOutcome.LOST, f"Its worker, {ticket.worker}, died or stopped answering.")


def timed_out(limit: float) -> AttemptResult:
    return AttemptResult(AttemptOutcome.TIMED_OUT, f"Cut off at its time limit of {round(limit, 2):g} s.")
