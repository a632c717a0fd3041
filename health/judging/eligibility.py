"""Whether a subject is meant to run at all, and can. If not, nothing else is worth saying of it."""

from datetime import timedelta

from teei.health.causes import Cause, Severity, State
from teei.health.judging.findings import Finding, Obstacle
from teei.health.judging.machinery import NEVER_ARMED, Machinery
from teei.health.wording import when
from teei.jobs.reports.snapshot.facts import Subject

LONG_PAUSE = timedelta(days=1)


def ineligibility(subject: Subject, machinery: Machinery) -> Finding | None:
    return (
        _disarmed(subject, machinery)
        or _missing(subject, machinery)
        or _disabled(subject, machinery)
        or _broken(subject)
        or _paused(subject, machinery)
        or _refused_by_owner(subject, machinery)
    )


def _disarmed(subject: Subject, machinery: Machinery) -> Finding | None:
    snapshot, policy = machinery.snapshot, subject.policy
    if snapshot.armed is None:
        return Finding(State.DISARMED, Severity.CRITICAL, Cause.NEVER_ARMED, NEVER_ARMED.clause, NEVER_ARMED)
    if snapshot.armed and policy.deployment not in ("", snapshot.deployment):
        where = f"in deployment {policy.deployment!r}" if machinery.disarmed_there(subject) else ""
    else:
        where = "here" if subject.task.disarmed or not snapshot.armed else ""
    if not where:
        return None
    clause = f"it is disarmed {where}: JOBS_ARMED leaves out its group, {policy.group!r}"
    return Finding(State.DISARMED, Severity.OK, Cause.DISARMED, clause)


def _missing(subject: Subject, machinery: Machinery) -> Finding | None:
    entry = f"the pinned entry {subject.name!r}"
    if subject.declared and subject.task.status == "retired":
        clause = f"{entry} is retired, because the owner's CELERY_BEAT_SCHEDULE does not have it"
        return Finding(State.PAUSED, Severity.WARNING, Cause.MISSING_ROW, clause)
    if not subject.periodic or subject.row_id or subject.task.problem:
        return None
    no_owner = machinery.no_owner
    clause = f"{entry} has no row, " + (f"and {no_owner.clause}" if no_owner else "so it is not scheduled")
    return Finding(State.UNKNOWN, Severity.CRITICAL, Cause.MISSING_ROW, clause, no_owner)


def _disabled(subject: Subject, machinery: Machinery) -> Finding | None:
    if subject.task.enabled or subject.task.spent:  # A one-off is judged by its run.
        return None
    if subject.disabled_at and subject.disabled_at < machinery.snapshot.now - LONG_PAUSE:
        clause = f"it is pinned, but its row has been disabled since {when(subject.disabled_at)}"
        return Finding(State.PAUSED, Severity.WARNING, Cause.LONG_PAUSE, clause)
    clause = "it is retired: its entry left CELERY_BEAT_SCHEDULE" if subject.task.retired else "its row is disabled"
    return Finding(State.PAUSED, Severity.OK, Cause.DISABLED, clause)


def _broken(subject: Subject) -> Finding | None:
    if not subject.task.problem:
        return None
    clause = f"{subject.name!r} cannot be scheduled: {subject.task.problem}"
    return Finding(State.FAILING, Severity.CRITICAL, Cause.BROKEN_ROW, clause, error=subject.task.problem)


def _paused(subject: Subject, machinery: Machinery) -> Finding | None:
    if not (pause := subject.task.pause):
        return None
    held = f"group {pause.group!r}" if pause.group else "its job" if pause.job and subject.periodic else "it"
    clause = f"{held} has been paused since {when(pause.since)}"
    clause += (
        f" by {pause.who}" + f", until {when(pause.until)}" * bool(pause.until) + f": {pause.why}" * bool(pause.why)
    )
    if pause.since >= machinery.snapshot.now - LONG_PAUSE:
        return Finding(State.PAUSED, Severity.OK, Cause.PAUSED, clause)
    shared = Obstacle(Cause.LONG_PAUSE, clause, f"pause:{pause.group}", f"Group {pause.group}") if pause.group else None
    if pause.job:
        shared = Obstacle(Cause.LONG_PAUSE, clause, f"pause:job:{pause.job}", pause.job)
    return Finding(State.PAUSED, Severity.WARNING, Cause.LONG_PAUSE, clause, shared)


def _refused_by_owner(subject: Subject, machinery: Machinery) -> Finding | None:
    if not subject.periodic or not machinery.owner_refuses(subject):
        return None
    group = subject.policy.group
    clause = f"group {group!r} is armed here but not in the owner's JOBS_ARMED, so its slots are skipped"
    shared = Obstacle(Cause.ARMED_UNEVENLY, clause, f"group:{group}", f"Group {group}")
    return Finding(State.DISARMED, Severity.CRITICAL, Cause.ARMED_UNEVENLY, clause, shared)
