"""What an operator can do, by command or in the admin. Each is logged with who and why, or raises `Refused`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from uuid import UUID

from django.db import transaction
from django_celery_beat.models import PeriodicTask

from jobs import conf, db, registry
from jobs.delivery.dispatch import ring
from jobs.errors import Refused
from jobs.ledger import reaping
from jobs.ledger.ending import BAD, Ending, end
from jobs.ledger.hold import Hold
from jobs.ledger.opening import Draft, open_runs, placement
from jobs.models import Action, Cursor, Ended, Origin, Outcome, Pause, Run, Ticket
from jobs.owner import cursors, pins, rows
from jobs.owner.slots import INSTANT
from jobs.text import storable, suggest
from jobs.timetable import parse

#: A backfill of more slots than this needs `force`; one of more than `LARGEST_BACKFILL` is refused.
LARGE_BACKFILL, LARGEST_BACKFILL = 100, 10_000


def cursor_of(task: PeriodicTask) -> Cursor:
    db.require_postgresql()
    registry.load()
    return cursors.of_row(*rows.read([task.pk]), db.now())


def draft_now(task: PeriodicTask, origin: Origin = Origin.MANUAL) -> Draft:
    """A run of a periodic task with the arguments and options that its row has now."""
    return Draft.of_cursor(_as_it_is_now(task), origin)


def run_now(task: PeriodicTask, *, who: str, why: str = "") -> UUID:
    """Queue a manual run. It waits its turn like any other, but not for a pause, and proves nothing to health."""
    return queue(draft_now(task), who=who, why=why)


def queue(draft: Draft, *, who: str, why: str = "") -> UUID:
    if draft.policy.belongs_here and (refusal := draft.policy.refusal):
        raise Refused(refusal)
    with db.atomic():
        open_runs([draft])
        log("run", draft.policy.name, who, why, cursor_id=draft.cursor_id, run_id=draft.id)
        _ring(draft.policy.lane, draft.id)
    return draft.id


def retry(run_id: UUID, *, who: str, why: str = "") -> None:
    """Give a run that ended badly a fresh set of attempts, or end the backoff of one that is waiting."""
    registry.load()
    with db.atomic():
        run = _locked(run_id)
        policy = registry.policy(run.job)
        if run.outcome is None:
            if not Ticket.objects.filter(pk=run_id, claimed_at=None).update(due_at=db.now()):
                raise Refused("That run is running. Cancel it first, if it must start again.")
        elif run.skip:
            raise Refused("That slot was skipped, so there is no run to retry. Backfill it instead.")
        elif run.outcome not in (*BAD, Outcome.DEGRADED, Outcome.CANCELLED):
            raise Refused(f"That run's outcome is {run.outcome}. Only a run that ended badly can be retried.")
        else:
            Ticket.objects.create(
                run_id=run_id,
                cursor_id=run.cursor_id,
                origin=run.origin,
                slot=run.slot,
                due_at=db.now(),
                fence=run.fence,
                attempt=run.last_attempt + 1,
                **placement(policy, run.cursor_id, run.arguments, run.options or {}),
            )
            Run.objects.filter(pk=run_id).update(
                outcome=None, reason="", unsettled=False, completed_at=None, ended_at=None
            )
        log("retry", run.job, who, why, cursor_id=run.cursor_id, run_id=run_id)
        _ring(policy.lane, run_id)


def cancel(run_id: UUID, *, who: str, why: str = "") -> None:
    """End a run now. A worker that is running it commits nothing more; what it has committed stays."""
    with _ticket_in_hand(run_id) as ticket:
        end(Hold.of(ticket), Ending(Ended.CANCELLED, storable(f"Cancelled by {who}. {why}".strip(), 500)))
        log("cancel", ticket.job, who, why, cursor_id=ticket.cursor_id, run_id=run_id)


def settle(run_id: UUID, *, who: str, why: str = "", succeeded: bool = False) -> None:
    """Say that a failed or uncertain run has been dealt with. An uncertain one becomes succeeded or failed."""
    with db.atomic():
        run = _locked(run_id)
        if not run.unsettled:
            raise Refused(f"That run ({run.outcome or 'not ended'}) has nothing to settle.")
        if succeeded and run.outcome != Outcome.UNCERTAIN:
            raise Refused(f"That run's outcome is {run.outcome}. Only an uncertain run can be settled as succeeded.")
        if run.outcome == Outcome.UNCERTAIN:
            run.outcome = Outcome.SUCCEEDED if succeeded else Outcome.FAILED
        Run.objects.filter(pk=run_id).update(outcome=run.outcome, unsettled=False)
        log("settle", run.job, who, why, cursor_id=run.cursor_id, run_id=run_id)


def pause(
    task: PeriodicTask | None = None,
    *,
    group: str | None = None,
    until: datetime | None = None,
    who: str,
    why: str = "",
) -> None:
    """Skip the slots of a periodic task or a group, and hold back its runs that have not started."""
    scope, target = _scope(task, group)
    now = db.now()
    if until and until <= now:
        raise Refused(f"{until:%Y-%m-%d %H:%M %Z} has already passed. Give a later time, or none.")
    with db.atomic():
        Pause.reaching_past(now).filter(**scope).update(until=now)
        Pause.objects.create(since=now, until=until, who=storable(who, 200), why=storable(why, 1000), **scope)
        log("pause", target, who, why, cursor_id=scope.get("cursor_id"))


def resume(task: PeriodicTask | None = None, *, group: str | None = None, who: str, why: str = "") -> None:
    """The next run is the next slot: those that fell in the pause stay skipped."""
    scope, target = _scope(task, group, must_exist=False)
    now = db.now()
    with db.atomic():
        if not Pause.reaching_past(now).filter(**scope).update(until=now):
            its_group = task and registry.policy(task.task).group
            if its_group and Pause.reaching_past(now).filter(group=its_group).exists():
                raise Refused(f"{target} is paused with its group. Resume the group {its_group!r}.")
            raise Refused(f"{target} is not paused.")
        log("resume", target, who, why, cursor_id=scope.get("cursor_id"))


def reset_to_pinned(task: PeriodicTask, *, who: str, why: str = "") -> None:
    cursor = cursor_of(task)
    if not cursor.is_pinned:
        raise Refused(f"{task.name} has no entry in CELERY_BEAT_SCHEDULE to be reset to.")
    with db.atomic():
        pins.reset(cursor)
        log("reset", task.name, who, why, cursor_id=cursor.pk)


@dataclass(frozen=True)
class Backfill:
    slots: list[datetime]
    #: Slots in the range that succeeded already, or have a run that has not ended.
    left_out: int
    warning: str


def backfill(
    task: PeriodicTask,
    start: datetime,
    end: datetime,
    *,
    dry_run: bool = False,
    force: bool = False,
    who: str,
    why: str = "",
) -> Backfill:
    """Run the slots from `start` to `end`, both included, oldest first and one at a time."""
    cursor, now = _as_it_is_now(task), db.now()
    policy, table = registry.policy(cursor.job), parse(cursor.timing or {})
    if start > end or start > now:
        raise Refused("A backfill starts in the past, and ends no earlier than it starts.")
    # Later slots are the owner's to account for.
    end = min(end, cursor.position if cursor.next_due and cursor.next_due <= now else now)
    span = table.span(start - INSTANT, end)
    if span and span.count > LARGEST_BACKFILL:
        raise Refused(f"That range has {span.count:,} slots, and the limit is {LARGEST_BACKFILL:,}. Take it in parts.")
    warning = f"{policy.name} is a plain task: it cannot see its slot, so every run will do the same." * policy.plain

    with db.atomic():
        db.rows("SELECT pg_advisory_xact_lock(hashtext('teei:backfill'), %(cursor)s::int)", cursor=cursor.pk)
        wanted = list(table.between(start - INSTANT, end))
        slots = sorted(set(wanted) - _covered(cursor, start, end))
        if not dry_run:
            if len(slots) > LARGE_BACKFILL and not force:
                raise Refused(
                    f"That is {len(slots):,} runs. More than {LARGE_BACKFILL} need to be confirmed (--force)."
                )
            if policy.belongs_here and policy.refusal:
                raise Refused(policy.refusal)
            open_runs([Draft.of_cursor(cursor, Origin.BACKFILL, slot, in_turn=True) for slot in slots])
            log("backfill", f"{task.name}, {start.isoformat()} to {end.isoformat()}", who, why, cursor_id=cursor.pk)
    return Backfill(slots, len(wanted) - len(slots), warning)


def log(verb: str, target: str, who: str, why: str, **about: object) -> None:
    Action.objects.create(
        at=db.now(), verb=verb, target=target, who=storable(who, 200), why=storable(why, 1000), **about
    )


def _covered(cursor: Cursor, start: datetime, end: datetime) -> set[datetime]:
    runs = Run.objects.filter(cursor=cursor, slot__range=(start, end))
    runs = runs.filter(outcome=None) | runs.filter(outcome__in=(Outcome.SUCCEEDED, Outcome.SENT))
    # One query for each origin, as each has its own index.
    return {s for o in (Origin.SCHEDULE, Origin.BACKFILL) for s in runs.filter(origin=o).values_list("slot", flat=True)}


def _as_it_is_now(task: PeriodicTask) -> Cursor:
    """The cursor as the owner will have it once it has read the latest edit. Only the owner saves one."""
    cursor = cursor_of(task)
    cursors.read(cursor, *rows.read([task.pk]), db.now())
    if cursor.problem:
        raise Refused(f"{task.name} is broken. {cursor.problem}")
    return cursor


def _scope(task: PeriodicTask | None, group: str | None, must_exist: bool = True) -> tuple[dict[str, object], str]:
    if (task is None) == (not group):
        raise Refused("Name either a periodic task or a group.")
    if task:
        return {"cursor_id": cursor_of(task).pk}, task.name
    group = conf.tidy(group or "")
    if must_exist and group not in (known := registry.groups()):
        raise Refused(f"No job is in a group called {group!r}.{suggest(group, known)}")
    return {"group": group}, f"Group {group}"


def _locked(run_id: UUID) -> Run:
    if run := Run.objects.filter(pk=run_id).select_for_update(no_key=True).first():
        return run
    raise Refused(f"There is no run {run_id}. It may have been pruned.")


@contextmanager
def _ticket_in_hand(run_id: UUID) -> Iterator[Ticket]:
    """Lock a ticket, rolling back its attempt's open transaction rather than waiting for it."""
    for _ in range(50):
        with db.atomic():
            if ticket := Ticket.objects.filter(pk=run_id).select_for_update(skip_locked=True).first():
                yield ticket
                return
            if not (ticket := Ticket.objects.filter(pk=run_id).first()):
                raise Refused(f"That run has already ended: {_locked(run_id).outcome}.")
        reaping.evict(Hold.of(ticket))
        time.sleep(0.1)
    raise Refused("That run is held by a transaction that this database role may not end. Grant it pg_signal_backend.")


def _ring(lane: str, run_id: UUID) -> None:
    transaction.on_commit(partial(ring, lane, run_id=run_id), conf.database(), robust=True)
