"""Taking a run away from an attempt that may be dead, or frozen in the middle of a transaction."""

import logging
from datetime import datetime

from django.db import ProgrammingError
from django.db.models import F

from teei.jobs import db
from teei.jobs.ledger.ending import Ending, end
from teei.jobs.ledger.hold import Hold
from teei.jobs.models import Ended, Ticket
from teei.jobs.outage import Outage

logger = logging.getLogger("jobs")

BATCH = 200

_privilege = Outage("end a frozen worker's transaction (GRANT pg_signal_backend to this database role)")


def expired(now: datetime, reachable_since: datetime) -> list[Ticket]:
    """Attempts whose lease ran out, although the database has been there for a whole lease to renew it."""
    silent = Ticket.objects.filter(claimed_at__isnull=False, lease_until__lte=now)
    had_the_chance = silent.filter(lease__lte=now - reachable_since) | silent.filter(lease_until__gte=F("deadline"))
    return list(had_the_chance[:BATCH])


def reap(suspects: list[Ticket], now: datetime) -> None:
    """Call inside a transaction. One that is held open is evicted now, and reaped by the next pass."""
    still_silent = Ticket.objects.filter(pk__in=[ticket.pk for ticket in suspects], lease_until__lte=now)
    for ticket in still_silent.select_for_update(skip_locked=True):
        ending = _ending(ticket)
        end(Hold.of(ticket), ending)
        logger.warning("Attempt %d of %s (run %s): %s", ticket.attempt, ticket.job, ticket.pk, ending.reason)
    for ticket in still_silent:
        evict(Hold.of(ticket))


def evict(hold: Hold) -> None:
    """Roll back whatever the attempt has open, and so free its ticket and its uncommitted keys."""
    try:
        with db.atomic():
            db.end_transactions(hold.tag)
    except ProgrammingError as error:
        _privilege.failed(error)


def _ending(ticket: Ticket) -> Ending:
    assert ticket.claimed_at and ticket.lease_until
    if ticket.deadline and ticket.lease_until >= ticket.deadline:
        return timed_out((ticket.deadline - ticket.claimed_at).total_seconds())
    return Ending(Ended.LOST, f"Its worker, {ticket.worker}, died or stopped answering.")


def timed_out(limit: float) -> Ending:
    return Ending(Ended.TIMED_OUT, f"Cut off at its time limit of {round(limit, 2):g} s.")
