"""Pausing a job: its enqueued runs, and every periodic task of it."""

from datetime import datetime

from django.db.models import QuerySet

from teei.jobs import db
from teei.jobs.errors import Refused
from teei.jobs.ledger.journal import log
from teei.jobs.models import JobPause, Node, Origin, Pause
from teei.jobs.operations.tasks import ending, in_full, longest
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.text import storable

OLD_PROCESS = "A {} of release 1 is running, and ignores a job's pause. To be sure, pause the group {} instead."

CARRY_OVER = """
INSERT INTO teei_jobs_jobpause (job, origin, since, until, who, why)
SELECT DISTINCT %(job)s, origin, since, until, who, why FROM teei_jobs_jobpause old
WHERE job = ANY(%(previous)s) AND coalesce(until > %(now)s, true) AND NOT EXISTS (
    SELECT FROM teei_jobs_jobpause WHERE job = %(job)s AND origin = old.origin AND since = old.since
)
"""


def pause_job(job: str, *, origin: str = "", until: datetime | None = None, who: str, why: str = "") -> str:
    """Hold back its runs, or those of one origin. Returns what to say in place of "Paused", if that would mislead."""
    policy, now = _policy(job, origin), db.now()
    if until and until <= now:
        raise Refused(f"{until:%Y-%m-%d %H:%M %Z} has already passed. Give a later time, or none.")
    with db.atomic():
        pauses = _locked(policy, now)
        if longer := longest(pauses.filter(job=policy.name, origin__in=("", origin)), until):
            return (
                f"{policy.name} is paused already, and that pause stays. {in_full(longer)} To shorten it, resume first."
            )
        pauses.filter(origin=origin).update(until=now)
        signed = {"who": storable(who, 200), "why": storable(why, 1000)}
        # A run that was enqueued before the job was renamed waits under the old name.
        for name in _names(policy):
            JobPause.objects.create(job=name, origin=origin, since=now, until=until, **signed)
        log("pause", policy.name, who, why)
    if old := Node.alive(now).filter(versions__isnull=True).order_by("kind").last():
        return f"Paused {policy.name} {ending(until)}. {OLD_PROCESS.format(old.kind, policy.group)}"
    if policy.plain:
        return f"Paused the slots of {policy.name} {ending(until)}. It is a plain task, so calls from code still run."
    if until and (wider := longest(Pause.reaching_past(until).filter(group=policy.group), until)):
        return f"Paused {policy.name} {ending(until)}, but after that it is still held. {in_full(wider)}"
    return ""


def resume_job(job: str, *, origin: str = "", who: str, why: str = "") -> str:
    """End its pauses, or that of one origin. Returns what to say in place of "Resumed", if that would mislead."""
    policy, now = _policy(job, origin), db.now()
    with db.atomic():
        pauses = _locked(policy, now)
        ended = (pauses.filter(origin=origin) if origin else pauses).update(until=now)
        of_group = Pause.reaching_past(now).filter(group=policy.group)
        holds = longest(pauses.filter(origin=""), now) or longest(of_group, now)
        if not ended:
            raise Refused(f"{policy.name} has no such pause. {in_full(holds)}" if holds else f"{job} is not paused.")
        log("resume", policy.name, who, why)
    if holds:
        return f"That pause of {policy.name} has ended, but it is still held. {in_full(holds)}"
    own = Pause.reaching_past(now).filter(cursor__job__in=_names(policy), cursor__periodic_task__isnull=False)
    if origin != Origin.ENQUEUE and (count := own.values("cursor").distinct().count()):
        return f"Resumed {policy.name}, but for {count:,} of its periodic tasks, still held by pauses of their own."
    return ""


def follow_rename(policy: Policy) -> None:
    """The pauses of a job's previous names hold its new name too."""
    with db.atomic():
        _locked(policy, db.now())


def _policy(job: str, origin: str) -> Policy:
    if origin not in ("", *JobPause.ORIGINS):
        raise Refused(f"A pause's origin is {' or '.join(JobPause.ORIGINS)}. A manual run always passes.")
    registry.load()
    return registry.policy(job)


def _names(policy: Policy) -> tuple[str, ...]:
    return policy.name, *policy.previous_names


def _locked(policy: Policy, now: datetime) -> QuerySet[JobPause]:
    """Its pauses, which nobody else adds to or ends until the transaction does."""
    db.rows("SELECT pg_advisory_xact_lock(hashtext('teei:job pause'), hashtext(%(job)s))", job=policy.name)
    if policy.previous_names:
        db.rows(CARRY_OVER, job=policy.name, previous=list(policy.previous_names), now=now)
    return JobPause.reaching_past(now).filter(job__in=_names(policy))
