"""One attempt: claim, perform, finish. A worker, an inline call and the test kit all come through `make_attempt`."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from itertools import count
from uuid import UUID

from django.conf import settings
from django.db import Error
from django.utils import timezone, translation
from psycopg.pq import TransactionStatus

from teei.jobs import db, models, signals
from teei.jobs.compat import green, sentry
from teei.jobs.db.outage import Outage
from teei.jobs.delivery import stops
from teei.jobs.delivery.sending import send_now
from teei.jobs.effects import witness
from teei.jobs.ledger.claim import Claim, claim_for_message, claim_inline, vouch
from teei.jobs.ledger.finish import AttemptResult, end_attempt
from teei.jobs.ledger.reap import evict, timed_out
from teei.jobs.models import AttemptOutcome
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.worker import process
from teei.jobs.worker.attempt import STOPPED, Attempt, Claimant, current
from teei.jobs.worker.heartbeat import heartbeat

logger = logging.getLogger("jobs")

STORE_AGAIN_AFTER = 1.0
#: Seconds for which a caller, or a worker that has been told to stop, goes on trying to store a result.
STORE_FOR = 30.0

WOKEN = "SELECT job FROM teei_jobs_ticket WHERE run_id = %(run)s AND urgent AND sent_at IS NULL"

_claiming, _storing = Outage("claim runs"), Outage("store the end of an attempt")


def make_attempt(
    run_id: UUID, policy: Policy, claimant: Claimant, perform: Callable[[Attempt], None]
) -> Attempt | None:
    """None if the run could not be claimed. What `perform` raises is raised, once the attempt's end is stored."""
    attempt, surroundings = None, ExitStack()
    try:
        with process.undisturbed(), claimant.session.for_the_ledger(), _keeping_unread(run_id, policy, claimant):
            if claim := _claim(run_id, policy, claimant):
                attempt = Attempt(claim, policy, claimant)
                _surround(attempt, surroundings)
        if attempt and attempt.claim.is_stopped:
            attempt.result = STOPPED
        elif attempt:
            attempt.interruption.allow_in(lambda: perform(attempt), has_the_process=claimant.may_kill)
    finally:
        if attempt:
            with process.undisturbed(), claimant.session.for_the_ledger():
                with surroundings:
                    _finish(attempt)
                _hand_on(attempt)
    return attempt


def _claim(run_id: UUID, policy: Policy, claimant: Claimant) -> Claim | None:
    """With the database away a message is dropped, and is later found to be lost."""
    if claimant.is_inline:
        with witness.present.writing():
            return claim_inline(run_id, policy, worker=claimant.name, in_turn=claimant.in_turn)
    for last_try in (False, True):  # The kept connection may have died while it was idle.
        try:
            claimant.session.open()
            claim = claim_for_message(
                run_id, policy, worker=claimant.name, task_id=claimant.task_id, retries=claimant.retries
            )
        except db.OUTAGE as error:
            db.disconnect()
            if last_try:
                _claiming.failed(error)
        else:
            _claiming.ended()
            return claim
    return None


def _keeping_unread(run_id: UUID, policy: Policy, claimant: Claimant) -> AbstractContextManager[None]:
    """While a greenlet waits for the answer to its claim, another may take the thread for longer than a lease."""
    if claimant.may_kill or not green.is_on():
        return nullcontext()

    def renew_blindly() -> bool:
        vouch([run_id], claimant.name)
        return True

    return heartbeat.keeping(renew_blindly, policy.lease)


def _surround(attempt: Attempt, stack: ExitStack) -> None:
    """Keep the lease, start the clock, and give the attempt a clean context."""
    claim, policy = attempt.claim, attempt.policy
    stack.callback(current.reset, current.set(attempt))
    stack.callback(attempt.reports.close)
    if not claim.borrowed:
        stack.enter_context(heartbeat.keeping(attempt.renew, policy.lease))
    if attempt.claimant.may_kill and policy.time_limit:
        stack.enter_context(process.killed_after(policy.time_limit))
    stack.enter_context(sentry.own_scope())
    if not policy.plain:
        stack.enter_context(translation.override(settings.LANGUAGE_CODE))
        stack.enter_context(timezone.override(None))
    signals.attempt_started.send_robust(None, claim=claim, policy=policy)


def _finish(attempt: Attempt) -> None:
    claim, session = attempt.claim, attempt.claimant.session
    if attempt.is_stored or (claim.inline and is_doomed()):
        attempt.is_stored = True
        return
    result = attempt.result = attempt.result or attempt.cut_short()
    began = time.monotonic()
    for tries in count():
        try:
            session.clean(with_next_call=result.how == AttemptOutcome.SUCCEEDED and attempt.reports.is_stored)
            if tries or (attempt.met_an_outage and not claim.borrowed):
                session.open()
                evict(claim)  # The server may still hold a transaction open for a connection that we have lost.
            attempt.reports.store()
            with witness.present.writing():
                attempt.is_stored = _store(claim, result, attempt.policy, maybe_stored=tries > 0)
            _storing.ended()
            return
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
        *(result.how, claim.run_id, claim.job),
    )


def _may_wait(attempt: Attempt, waited: float) -> bool:
    """The work is done, and only this process knows. So a worker waits out the outage, up to the attempt's deadline."""
    if attempt.claim.inline or process.is_stopping():
        return waited < STORE_FOR
    return attempt.elapsed < (attempt.policy.time_limit or math.inf)


def _store(claim: Claim, result: AttemptResult, policy: Policy, *, maybe_stored: bool) -> bool:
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


def _hand_on(attempt: Attempt) -> None:
    """Send what waited for it, its seat or its turn, or the run itself if it goes straight on."""
    claim, how = attempt.claim, attempt.result and attempt.result.how
    if claim.inline:
        return
    if claim.lane or claim.exclusive or how in (AttemptOutcome.CONTINUED, AttemptOutcome.WAITING):
        send_now(attempt.policy)
    with suppress(*db.OUTAGE):
        if how == AttemptOutcome.STOPPED or attempt.saw_a_stop:
            stops.carry_out(batches=1)
        for parent in db.call(WOKEN, run=claim.parent_id) if claim.parent_id else ():
            send_now(registry.policy(parent["job"]))
