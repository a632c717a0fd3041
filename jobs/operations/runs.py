"""Starting, retrying, stopping, cancelling and settling one run."""

from uuid import UUID

from django.db.models.functions import Least
from django_celery_beat.models import PeriodicTask

from teei.jobs import db
from teei.jobs.delivery import stops
from teei.jobs.delivery.sending import send_on_commit
from teei.jobs.errors import Refused
from teei.jobs.ledger import children
from teei.jobs.ledger.finish import BAD
from teei.jobs.ledger.journal import log
from teei.jobs.ledger.open import Draft, open_runs, reopen
from teei.jobs.ledger.stop import is_stopped
from teei.jobs.ledger.summaries import summarise
from teei.jobs.models import Origin, Run, RunOutcome, Ticket
from teei.jobs.operations import tenancy
from teei.jobs.operations.tasks import as_it_is_now
from teei.jobs.policies import registry


def draft_now(task: PeriodicTask, origin: Origin = Origin.MANUAL) -> Draft:
    """A run of a periodic task with the arguments and options that its row has now."""
    return Draft.of_cursor(as_it_is_now(task), origin)


def run_now(task: PeriodicTask, *, who: str, why: str = "") -> UUID:
    """Queue a manual run. It waits its turn like any other, but not for a pause, and proves nothing to health."""
    return queue(draft_now(task), who=who, why=why)


def queue(draft: Draft, *, who: str, why: str = "") -> UUID:
    if draft.policy.belongs_here and (refusal := draft.policy.refusal):
        raise Refused(refusal)
    with db.atomic():
        open_runs([draft])
        tenancy.keep_operators(draft)
        log("run", draft.policy.name, who, why, cursor_id=draft.cursor_id, run_id=draft.id)
        send_on_commit(draft.policy)
    return draft.id


def retry(run_id: UUID, *, who: str, why: str = "") -> None:
    """Give a run that ended badly a fresh set of attempts, or end the backoff of one that is waiting.

    Either way a flow keeps its steps, and reopens those of its children that ended badly.
    """
    registry.load()
    with db.atomic():
        # The ticket before its run, in the order of whoever may be ending it.
        due_at = Least("due_at", db.now())  # One that is due already keeps its place in the backlog.
        waits = Ticket.objects.filter(pk=run_id, claimed_at=None).update(due_at=due_at, parked=False)
        run = _locked(run_id)
        policy = registry.policy(run.job)
        if run.outcome is None:
            if not waits:
                raise Refused("That run is running. Cancel it first, if it must start again.")
            if is_stopped(run_id):
                raise Refused("That run is being stopped. Retry it once it has ended.")
            children.mark_for_redo([run_id])
        elif run.skip and not run.expired:
            raise Refused("That slot was skipped, so there is no run to retry. Backfill it instead.")
        elif not run.expired and run.outcome not in (*BAD, RunOutcome.DEGRADED, RunOutcome.CANCELLED):
            raise Refused(f"That run's outcome is {run.outcome}. Only a run that ended badly can be retried.")
        else:
            reopen([run])
            tenancy.keep_its_own(run)
            summarise([(run.cursor_id, run.job)])
        log("retry", run.job, who, why, cursor_id=run.cursor_id, run_id=run_id)
        send_on_commit(policy)


def cancel(run_id: UUID, *, who: str, why: str = "") -> None:
    """End a run and its children now. A worker that has one commits nothing more, and interrupts it if its pool can."""
    if not stops.cancel(run_id, who=who, why=why):
        raise _has_ended(run_id)


def stop(run_id: UUID, *, who: str, why: str = "") -> None:
    """Let a run and its children commit what is in flight, and start nothing new. They end as cancelled."""
    if not stops.stop(run_id, who=who, why=why):
        raise _has_ended(run_id)


def _has_ended(run_id: UUID) -> Refused:
    with db.atomic():
        return Refused(f"That run has already ended: {_locked(run_id).outcome}.")


def settle(run_id: UUID, *, who: str, why: str = "", succeeded: bool = False) -> None:
    """Say that a failed or uncertain run has been dealt with. An uncertain one becomes succeeded or failed."""
    with db.atomic():
        run = _locked(run_id)
        if not run.unsettled:
            raise Refused(f"That run ({run.outcome or 'not ended'}) has nothing to settle.")
        if succeeded and run.outcome != RunOutcome.UNCERTAIN:
            raise Refused(f"That run's outcome is {run.outcome}. Only an uncertain run can be settled as succeeded.")
        if run.outcome == RunOutcome.UNCERTAIN:
            run.outcome = RunOutcome.SUCCEEDED if succeeded else RunOutcome.FAILED
        Run.objects.filter(pk=run_id).update(outcome=run.outcome, unsettled=False)
        summarise([(run.cursor_id, run.job)])
        log("settle", run.job, who, why, cursor_id=run.cursor_id, run_id=run_id)


def _locked(run_id: UUID) -> Run:
    if run := Run.objects.filter(pk=run_id).select_for_update(no_key=True).first():
        return run
    raise Refused(f"There is no run {run_id}. It may have been pruned.")
