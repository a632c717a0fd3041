"""One attempt: claim, perform, finish. A worker, an inline call and the test kit all come through `make_attempt`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from uuid import UUID

from django.conf import settings
from django.utils import timezone, translation

from teei.jobs import db, signals
from teei.jobs.compat import green, sentry
from teei.jobs.db.outage import Outage
from teei.jobs.delivery import stops
from teei.jobs.delivery.sending import send_now
from teei.jobs.effects import witness
from teei.jobs.ledger.claim import Claim, claim_for_message, claim_inline, vouch
from teei.jobs.models import AttemptOutcome
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.worker import process, storing
from teei.jobs.worker.attempt import STOPPED, Attempt, Claimant, current
from teei.jobs.worker.heartbeat import heartbeat

WOKEN = "SELECT job FROM teei_jobs_ticket WHERE run_id = %(run)s AND urgent AND sent_at IS NULL"

_claiming = Outage("claim runs")


def make_attempt(
    run_id: UUID, policy: Policy, claimant: Claimant, perform: Callable[[Attempt], None]
) -> Attempt | None:
    """None if the run could not be claimed. What `perform` raises is raised, once the attempt's end is stored."""
    attempt, surroundings = None, ExitStack()
    try:
        with process.undisturbed(), claimant.session.for_the_ledger(), _keeping_unread(run_id, policy, claimant):
            if claim := _claim(run_id, policy, claimant):
                attempt = Attempt(claim, policy, claimant)
                surround(attempt, surroundings)
        if attempt and attempt.claim.is_stopped:
            attempt.result = STOPPED
        elif attempt:
            attempt.interruption.allow_in(lambda: perform(attempt), has_the_process=claimant.may_kill)
    finally:
        if attempt:
            with process.undisturbed(), claimant.session.for_the_ledger():
                with surroundings:
                    storing.finish(attempt)
                hand_on(attempt)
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


def surround(attempt: Attempt, stack: ExitStack) -> None:
    """Keep the lease, start the clock, and give the attempt a clean context."""
    claim, policy = attempt.claim, attempt.policy
    stack.callback(current.reset, current.set(attempt))
    stack.callback(attempt.reports.close)
    if not (claim.borrowed or claim.grouped):  # A group renews for all.
        stack.enter_context(heartbeat.keeping(attempt.renew, policy.lease))
    if attempt.claimant.may_kill and policy.time_limit:
        stack.enter_context(process.killed_after(max(policy.time_limit - attempt.elapsed, 0.001)))
    stack.enter_context(sentry.own_scope())
    if not policy.plain:
        stack.enter_context(translation.override(settings.LANGUAGE_CODE))
        stack.enter_context(timezone.override(None))
    signals.attempt_started.send_robust(None, claim=claim, policy=policy)


def hand_on(attempt: Attempt) -> None:
    """Send what waited for it, its seat or its turn, or the run itself if it goes straight on."""
    claim, how = attempt.claim, attempt.result and attempt.result.how
    if claim.inline:
        return
    with suppress(*db.OUTAGE):
        attempt.claimant.session.clean(with_next_call=False)  # A batch has stored its end itself.
    if claim.lane or claim.exclusive or how in (AttemptOutcome.CONTINUED, AttemptOutcome.WAITING):
        send_now(attempt.policy)
    with suppress(*db.OUTAGE):
        if how == AttemptOutcome.STOPPED or attempt.saw_a_stop:
            stops.carry_out(batches=1)
        for parent in db.call(WOKEN, run=claim.parent_id) if claim.parent_id else ():
            send_now(registry.policy(parent["job"]))
