"""The end of an attempt is stored, through an outage if need be."""

import logging
import math
import time
from collections.abc import Callable
from itertools import count

from django.db import Error
from psycopg.pq import TransactionStatus

from teei.jobs import db, models
from teei.jobs.db.outage import Outage
from teei.jobs.effects import witness
from teei.jobs.ledger.claim import Claim
from teei.jobs.ledger.finish import AttemptResult, end_attempt
from teei.jobs.ledger.reap import evict, timed_out
from teei.jobs.models import AttemptOutcome
from teei.jobs.policies.policy import Policy
from teei.jobs.worker import process
from teei.jobs.worker.attempt import Attempt

logger = logging.getLogger("jobs")

DONE = (AttemptOutcome.SUCCEEDED, AttemptOutcome.DEGRADED)
STORE_AGAIN_AFTER = 1.0
#: Seconds for which a caller, or a worker that has been told to stop, goes on trying to store a result.
STORE_FOR = 30.0

_storing = Outage("store the end of an attempt")


def finish(attempt: Attempt) -> None:
    claim = attempt.claim
    if attempt.is_stored or (claim.inline and is_doomed()):
        attempt.is_stored = True
        return
    result = attempt.result = attempt.result or attempt.cut_short()

    def store_it(is_again: bool) -> None:
        attempt.reports.store()
        with witness.present.writing():
            attempt.is_stored = store(claim, result, attempt.policy, maybe_stored=is_again)

    insist(attempt, store_it, begins_with_a_call=result.how == AttemptOutcome.SUCCEEDED and attempt.reports.is_stored)


def insist(attempt: Attempt, write: Callable[[bool], None], *, begins_with_a_call: bool = False) -> bool:
    """Call `write` on a clean connection until it gets through, telling it whether it has been called before."""
    claim, session, began = attempt.claim, attempt.claimant.session, time.monotonic()
    for tries in count():
        try:
            session.clean(with_next_call=begins_with_a_call)
            if tries or (attempt.met_an_outage and not claim.borrowed):
                session.open()
                evict(claim)  # The server may still hold a transaction open for a connection that we have lost.
            write(tries > 0)
            _storing.ended()
            return True
        except Error as error:
            # At first, the fault may be in what the job did to its connection.
            if db.connection().in_atomic_block or (tries and not db.may_pass(error)):
                raise
            db.disconnect()
            if tries:
                attempt.waits_to_store = True
                _storing.failed(error)
        if tries and not _may_wait(attempt, time.monotonic() - began):
            break
        time.sleep(min(0.2 * tries, STORE_AGAIN_AFTER))
    logger.error(
        "The outcome (%s) of run %s of %s went unrecorded: the database is away. Its lease will settle it.",
        *(attempt.result and attempt.result.how, claim.run_id, claim.job),
    )
    return False


def _may_wait(attempt: Attempt, waited: float) -> bool:
    """The work is done, and only this process knows. So a worker waits out the outage, up to the attempt's deadline."""
    if attempt.claim.inline or process.is_stopping():
        return waited < STORE_FOR
    return attempt.elapsed < (attempt.policy.time_limit or math.inf)


def store(claim: Claim, result: AttemptResult, policy: Policy, *, maybe_stored: bool) -> bool:
    if end_attempt(claim, result, policy):
        return True
    if maybe_stored and models.Attempt.objects.filter(run=claim.run_id, fence=claim.fence, outcome=result.how).exists():
        return True
    # With the fence unchanged, only the deadline can have refused it.
    if not end_attempt(claim, timed_out(policy.time_limit or 0), policy):
        logger.warning("Attempt %d of run %s no longer holds it, and stores nothing.", claim.attempt, claim.run_id)
    return False


def is_doomed() -> bool:
    """If the job broke its caller's transaction, the run goes with it, and the job's error is the one to see."""
    connection = db.connection()
    raw = connection.connection
    return connection.needs_rollback or bool(raw and raw.info.transaction_status == TransactionStatus.INERROR)
