"""Whether work that should have started has, and if not, what holds it up."""

from datetime import UTC, datetime, timedelta

from teei.health.causes import Cause, Severity, State
from teei.health.judging.findings import Finding, Obstacle
from teei.health.judging.machinery import Machinery
from teei.health.judging.waits import a_run_that
from teei.health.wording import count, when
from teei.jobs.reports.snapshot.facts import MOST_COUNTED, OWNER_DELAY, Snapshot, Subject

#: One slot skipped by max_late is what its author asked for. This many in a row is a job that does not run.
MOST_DROPPED = 3
LONG_RUN = timedelta(hours=1)
#: A slot may be in the last days of year 9999, to which nothing can be added.
FAR_OFF = datetime(9000, 1, 1, tzinfo=UTC)


def lateness(subject: Subject, machinery: Machinery) -> Finding | None:
    now, work = machinery.snapshot.now, subject.work
    if work.unsendable:
        return _unsendable(subject)
    cutoff = now - timedelta(seconds=subject.policy.grace)
    if stalled := _behind_a_stalled_run(subject, now, cutoff):
        return stalled
    owed = None if subject.since and subject.since >= cutoff else _owed(subject)
    if not owed or owed >= cutoff:
        return _foreseen(subject, machinery)
    if work.blocking:
        return _behind_a_long_run(subject, now)

    obstacle = machinery.no_owner or machinery.broker_down or machinery.lack_of_takers(subject)
    obstacle = obstacle or _owner_behind(subject, machinery.snapshot, cutoff)
    if obstacle:
        return _overdue(subject, owed, obstacle)
    if not work.waiting or (subject.dropped and work.oldest_due and work.oldest_due >= cutoff):
        return _dropped(subject, machinery)
    if (obstacle := machinery.congestion(subject)).cause == Cause.LANE_AT_LIMIT:
        return _throttled(subject, owed, obstacle, is_long=owed < cutoff - LONG_RUN)
    if work.running or (subject.marker.last_completed or cutoff) > cutoff:
        return _backlog(subject, owed, machinery)
    return _overdue(subject, owed, obstacle)


def _throttled(subject: Subject, owed: datetime, obstacle: Obstacle, is_long: bool) -> Finding:
    """To wait is what a limit is for. But work may be coming in faster than the limit will ever let it out."""
    clause = f"it has {_waiting(subject)} waiting since {when(owed)}: {obstacle.clause}"
    state = State.DEGRADED if is_long else State.HEALTHY if has_run(subject) else State.UNKNOWN
    return Finding(state, Severity.WARNING, obstacle.cause, clause, obstacle, quiet=not is_long)


def _unsendable(subject: Subject) -> Finding:
    """With no grace: a slot may be superseded before that is up, and the skip would seem to be the workers' fault."""
    clause = f"it has {count(subject.work.unsendable, 'run')} whose message cannot be made: {subject.work.send_error}"
    return Finding(State.FAILING, Severity.CRITICAL, Cause.UNSENDABLE, clause, error=subject.work.send_error)


def _owed(subject: Subject) -> datetime | None:
    """The oldest slot, or enqueued run, that nothing has answered. Skips and manual runs answer nothing."""
    dropped = subject.dropped.first if subject.dropped and not subject.work.started_at else None
    slots = (_after_jitter(subject, slot) for slot in (subject.task.owed, dropped))
    return min(filter(None, (subject.work.oldest_due, *slots)), default=None)


def _after_jitter(subject: Subject, slot: datetime | None) -> datetime | None:
    """The whole jitter and not the task's own part of it, so that tasks which differ only in name are judged as one."""
    return slot and min(slot, FAR_OFF) + timedelta(seconds=subject.policy.jitter)


def _overdue(subject: Subject, owed: datetime, obstacle: Obstacle) -> Finding:
    if subject.periodic:
        clause = (
            f"it {'has been overdue' if has_run(subject) else 'has never run, and has been due'} since {when(owed)}"
        )
    else:
        clause = f"it has {_waiting(subject)} waiting since {when(owed)}"
    state = State.OVERDUE if has_run(subject) else State.UNKNOWN
    return Finding(state, Severity.CRITICAL, obstacle.cause, f"{clause}: {obstacle.clause}", obstacle)


def _foreseen(subject: Subject, machinery: Machinery) -> Finding | None:
    """A worker may yet come before the slot does, so this is shown and not alerted."""
    expected = subject.task.owed or subject.polled or subject.work.waiting or subject.work.next_due
    if not expected or not (obstacle := machinery.lack_of_takers(subject)):
        return None
    state = State.HEALTHY if has_run(subject) else State.UNKNOWN
    clause = f"its next run cannot start: {obstacle.clause}"
    return Finding(state, Severity.WARNING, obstacle.cause, clause, obstacle, quiet=True)


def _behind_a_stalled_run(subject: Subject, now: datetime, cutoff: datetime) -> Finding | None:
    """No time limit bounds a backoff or a wait. The timetable says what is owed: a slot may replace the last."""
    if not (started := subject.work.stalled_since) or not (table := subject.task.timetable):
        return None
    owed = subject.work.oldest_due
    if subject.task.enabled and not subject.polled:
        slot = table.after(
            max(filter(None, (started, subject.since, subject.marker.last_slot, subject.task.starts_at)))
        )
        owed = min(filter(None, (owed, _after_jitter(subject, slot))), default=None)
    if not owed or max(owed, subject.since or owed) >= cutoff:
        return None
    if subject.wait and subject.wait.holds_up_slots:
        clause = f"since {when(owed)} its slots have waited for {a_run_that(subject.wait)}"
        return Finding(State.OVERDUE, Severity.WARNING, Cause.LONG_WAIT, clause) if owed < now - LONG_RUN else None
    clause = f"its slots wait for a run that started at {when(started)} and has to try again"
    found = _overdue(subject, owed, Obstacle(Cause.HELD_UP, clause))
    return found._replace(state=State.OVERDUE, severity=found.severity if owed < now - LONG_RUN else Severity.WARNING)


def _behind_a_long_run(subject: Subject, now: datetime) -> Finding | None:
    """A time limit will end the run that the slot waits for. Without one, nothing will."""
    since = subject.work.unbounded_since
    if not since or since > now - LONG_RUN:
        return None
    clause = f"its next slot waits for a run that started at {when(since)} and has no time limit"
    return Finding(State.OVERDUE, Severity.WARNING, Cause.LONG_RUN, clause)


def _owner_behind(subject: Subject, snapshot: Snapshot, cutoff: datetime) -> Obstacle | None:
    owed = _after_jitter(subject, subject.task.owed)
    if subject.work.waiting or not owed or owed >= min(cutoff, snapshot.now - OWNER_DELAY):
        return None
    clause = f"the owner, {snapshot.lease and snapshot.lease.name}, is alive but is not turning slots into runs"
    return Obstacle(Cause.OWNER_BEHIND, clause, "owner", "Beat")


def _dropped(subject: Subject, machinery: Machinery) -> Finding | None:
    dropped = subject.dropped
    if not dropped or dropped.slots < MOST_DROPPED:
        return None
    state = State.OVERDUE if has_run(subject) else State.UNKNOWN
    clause = f"every slot since {when(dropped.first)} was skipped, because no worker claimed it in time"
    if dropped.last < machinery.staffed_since:
        # Beat or the workers were away then, which was an incident of its own. They have yet to meet a slot.
        return Finding(state, Severity.WARNING, Cause.ALWAYS_LATE, clause, quiet=True)
    if (obstacle := machinery.congestion(subject)).cause in (Cause.LANE_FULL, Cause.LANE_AT_LIMIT):
        return Finding(state, Severity.CRITICAL, obstacle.cause, f"{clause}: {obstacle.clause}", obstacle)
    return Finding(state, Severity.CRITICAL, Cause.ALWAYS_LATE, clause)


def _backlog(subject: Subject, owed: datetime, machinery: Machinery) -> Finding | None:
    """Its runs do start, but not as fast as they come."""
    waiting = subject.work.waiting
    if subject.periodic and waiting == 1:  # The slot that waited for a long run.
        return None
    if subject.work.are_children and owed > machinery.snapshot.now - LONG_RUN:
        return None
    clause = f"it has a backlog of {_waiting(subject)}, the oldest waiting since {when(owed)}"
    if (obstacle := machinery.congestion(subject)).cause == Cause.LANE_FULL:
        return Finding(State.DEGRADED, Severity.WARNING, obstacle.cause, f"{clause}: {obstacle.clause}", obstacle)
    return Finding(State.DEGRADED, Severity.WARNING, Cause.BACKLOG, clause)


def _waiting(subject: Subject) -> str:
    return "at least " * (subject.work.waiting >= MOST_COUNTED) + count(subject.work.waiting, "run")


def has_run(subject: Subject) -> bool:
    return bool(subject.marker.last_run or subject.work.started_at)
