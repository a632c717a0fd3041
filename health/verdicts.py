"""One verdict for each subject, and one problem for each cause that they share. Pure: the snapshot has the time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from teei.health import grouping
from teei.health.causes import RANKS, Cause, Severity, State
from teei.health.judging import waits
from teei.health.judging.eligibility import ineligibility
from teei.health.judging.findings import Finding, Obstacle
from teei.health.judging.lateness import lateness
from teei.health.judging.machinery import Machinery
from teei.health.judging.outcomes import all_well, troubles
from teei.health.wording import sentence
from teei.jobs.reports.snapshot.facts import UNREADABLE, Snapshot, Subject
from teei.jobs.text import summary

LAST = ("last_run", "last_completed", "last_success", "last_degraded")


@dataclass(frozen=True)
class Problem:
    """What one incident is about."""

    key: str
    name: str
    cause: Cause
    severity: Severity
    reason: str
    #: The names of the subjects whose verdict it is.
    affected: tuple[str, ...] = ()
    #: It opens no incident, but keeps one open.
    quiet: bool = False
    #: For the trouble of a job: its key whenever several periodic tasks have it, and if they do now, their keys.
    shared_key: str = ""
    members: tuple[str, ...] = ()

    @property
    def advice(self) -> str:
        return self.cause.advice


class Verdict(NamedTuple):
    subject: Subject
    state: State
    severity: Severity
    cause: Cause
    reason: str
    next_due: datetime | None
    incident_key: str
    quiet: bool = False
    error: str = ""
    #: Its flow waits for runs of another job, whose incident it has.
    is_held_up_by_children: bool = False

    @property
    def name(self) -> str:
        return self.subject.name

    @property
    def advice(self) -> str:
        return self.cause.advice

    @property
    def shared_key(self) -> str:
        return grouping.shared_key(self.subject, self.error, self.cause)

    def as_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "state": self.state.value,
            "severity": self.severity.value,
            "reason": self.reason,
            **{mark: _iso(getattr(self.subject.marker, mark)) for mark in LAST},
            "next_due": _iso(self.next_due),
        }


@dataclass(frozen=True)
class Assessment:
    #: None if the database could not be read.
    snapshot: Snapshot | None
    #: Both worst first.
    problems: list[Problem]
    verdicts: list[Verdict] = field(default_factory=list)

    @property
    def severity(self) -> Severity:
        worst = [problem.severity for problem in self.problems[:1]] + [each.severity for each in self.verdicts[:1]]
        return max(worst, key=RANKS.__getitem__, default=Severity.OK)

    def verdict(self, key: str) -> Verdict | None:
        return next((verdict for verdict in self.verdicts if verdict.subject.key == key), None)

    def concerns(self) -> list[Problem]:
        """The shared problems, and one for each subject that has a trouble of its own."""
        parents = _held_up_by_children(self.verdicts)
        return self.problems + [
            Problem(key, v.name, v.cause, v.severity, v.reason, (v.name, *parents.get(key, ())), v.quiet, v.shared_key)
            for v in self.verdicts
            if v.severity != Severity.OK and (key := v.incident_key) == v.subject.key
        ]

    def as_dict(self) -> dict[str, Any]:
        lease = self.snapshot.lease if self.snapshot else None
        return {
            "severity": self.severity.value,
            "owner": {"name": lease.name, "last_seen": _iso(lease.last_seen)} if lease else None,
            "problems": [{"name": p.name, "severity": p.severity.value, "reason": p.reason} for p in self.problems],
            "jobs": [verdict.as_dict() for verdict in self.verdicts],
        }


def assess(snapshot: Snapshot) -> Assessment:
    machinery = Machinery(snapshot)
    problems = {fault.key: _problem(fault, severity) for fault, severity in machinery.faults()}
    affected: dict[str, list[str]] = {}
    verdicts = []
    for subject in snapshot.subjects:
        (found, due), key = _judge_or_say_why_not(subject, machinery), subject.key
        if (obstacle := found.obstacle) and obstacle.key:
            key = obstacle.key
            affected.setdefault(key, []).extend(subject.names)
            if key not in problems or _weight(found) > _weight(problems[key]):
                problems[key] = _problem(obstacle, found.severity, found.quiet)
        reason = sentence(found.clause)
        verdicts.append(
            Verdict(subject, found.state, found.severity, found.cause, reason, due, key, found.quiet, found.error)
        )
    shared = [replace(problem, affected=tuple(sorted(affected.get(key, ())))) for key, problem in problems.items()]
    followers = _take_out_parents(verdicts)
    shared += _share_causes(verdicts)
    if followers:
        verdicts += _follow_children(followers, verdicts)
        parents = _held_up_by_children(verdicts)
        shared = [replace(each, affected=(*each.affected, *parents.get(each.key, ()))) for each in shared]
    return Assessment(
        snapshot,
        sorted(shared, key=lambda problem: -RANKS[problem.severity]),
        sorted(verdicts, key=lambda verdict: (-RANKS[verdict.severity], verdict.name)),
    )


def _judge_or_say_why_not(subject: Subject, machinery: Machinery) -> tuple[Finding, datetime | None]:
    """With when it is next due. A row that makes no sense spoils only its own verdict."""
    error = subject.unreadable
    if not error:
        try:
            found = _judge(subject, machinery)
            return found, _next_due(subject, found)
        except UNREADABLE as raised:
            error = summary(raised)
    clause = f"it cannot be judged, because what is stored about it cannot be read: {error}"
    return Finding(State.UNKNOWN, Severity.CRITICAL, Cause.UNREADABLE, clause, error=error), None


def _share_causes(verdicts: list[Verdict]) -> list[Problem]:
    """One problem for the periodic tasks that have one job and error. It points their verdicts at it."""
    problems, ok = [], Severity.OK
    own = (
        (v.shared_key, v.subject, place)
        for place, v in enumerate(verdicts)
        if v.severity != ok and v.incident_key == v.subject.key
    )
    for key, places in grouping.groups(own).items():
        members = [verdicts[place] for place in places]
        for place, member in zip(places, members, strict=True):
            verdicts[place] = member._replace(incident_key=key)
        members.sort(key=lambda member: member.subject.name)
        worst = max(members, key=_weight)
        names = tuple(sorted(name for each in members for name in each.subject.names))
        keys = tuple(its for each in members for its in each.subject.keys)
        reason = grouping.reason([each.subject for each in members], worst.subject, worst.reason)
        problems.append(
            Problem(key, worst.subject.job, worst.cause, worst.severity, reason, names, worst.quiet, key, keys)
        )
    return problems


def _take_out_parents(verdicts: list[Verdict]) -> list[Verdict]:
    """Those whose only trouble, if they have any, is a flow that waits for children that are stuck."""
    if not (flows := [v for v in verdicts if v.subject.wait and v.cause in waits.NO_TROUBLE_OF_ITS_OWN]):
        return []
    stuck = {v.subject.job for v in verdicts if not v.subject.periodic and waits.holds_up(v.severity, v.cause, v.quiet)}
    parents = {v.subject.key: v for v in flows if v.subject.wait and v.subject.wait.child_job in stuck}
    verdicts[:] = [v for v in verdicts if v.subject.key not in parents]
    return list(parents.values())


def _follow_children(parents: list[Verdict], verdicts: list[Verdict]) -> Iterator[Verdict]:
    by_job = {v.subject.job: v for v in verdicts if not v.subject.periodic}
    for parent in parents:
        wait = parent.subject.wait
        assert wait and wait.child_job
        child = by_job[wait.child_job]
        reason = f"{sentence(f'it has {waits.a_run_that(wait)}')} Of that job: {child.reason}"
        yield child._replace(
            subject=parent.subject,
            state=State.OVERDUE,
            reason=reason,
            next_due=parent.next_due,
            is_held_up_by_children=True,
        )


def _held_up_by_children(verdicts: list[Verdict]) -> dict[str, list[str]]:
    """Their names, by the key of the incident."""
    names = defaultdict(list)
    for verdict in verdicts:
        if verdict.is_held_up_by_children:
            names[verdict.incident_key].append(verdict.name)
    return names


def _judge(subject: Subject, machinery: Machinery) -> Finding:
    if found := ineligibility(subject, machinery):
        return found
    findings = filter(None, (lateness(subject, machinery), *troubles(subject, machinery.snapshot.now)))
    return max(findings, key=_weight, default=None) or all_well(subject)


def _weight(found: Finding | Problem | Verdict) -> tuple[int, bool]:
    return RANKS[found.severity], not found.quiet


def _problem(obstacle: Obstacle, severity: Severity, quiet: bool = False) -> Problem:
    cause = Cause.NO_WORKER if obstacle.key == "workers" else obstacle.cause
    reason = sentence(obstacle.summary or obstacle.clause)
    return Problem(obstacle.key, obstacle.name, cause, severity, reason, quiet=quiet)


def _next_due(subject: Subject, found: Finding) -> datetime | None:
    if found.state == State.DISARMED:
        return None
    if subject.periodic or subject.task.pauses:
        return subject.task.next_slot
    return subject.work.next_due


def _iso(instant: datetime | None) -> str | None:
    return instant.isoformat() if instant else None
