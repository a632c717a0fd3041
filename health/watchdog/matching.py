"""Which open incident each problem carries on, as the periodic tasks that share a cause come and go. Stores nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from teei.health.causes import Severity
from teei.health.models import Incident
from teei.health.verdicts import Problem


@dataclass
class Match:
    problem: Problem
    #: None if the problem is new.
    incident: Incident | None = None
    #: Those of single periodic tasks, which have turned out to have this cause.
    merged: list[Incident] = field(default_factory=list)
    #: Those of them that were alerted, and are not silenced.
    heard: list[Incident] = field(default_factory=list)
    #: Some of its periodic tasks had no incident of their own.
    has_spread: bool = False


def match(problems: Iterable[Problem], open_by_key: Mapping[str, Incident], now: datetime) -> list[Match]:
    """A quiet problem is left out, unless it keeps open an incident that has been alerted."""
    free = dict(open_by_key)
    matches = [Match(problem, free.pop(problem.key, None)) for problem in problems]
    for each in matches:
        if each.problem.members:
            _gather(each, free, now)
    # A shared incident goes on for as long as one of its periodic tasks is left.
    once_shared = {incident.shared_key: incident for incident in free.values() if incident.shared_key}
    for each in matches:
        each.incident = each.incident or once_shared.pop(each.problem.shared_key, None)
    return [each for each in matches if not each.problem.quiet or each.heard or _was_alerted(each.incident)]


def _gather(found: Match, free: dict[str, Incident], now: datetime) -> None:
    """One of its periodic tasks' incidents becomes the shared one, so that nobody is told a second time."""
    problem = found.problem
    found.merged = [free.pop(key) for key in problem.members if key in free]
    found.heard = [each for each in found.merged if each.alerted_at and not each.is_silenced(now)]
    found.has_spread = len(found.merged) < len(problem.members)
    if found.incident:
        return
    # A silence of one periodic task must not swallow the failure of all the others.
    heirs = [each for each in found.merged if each.shared_key == problem.key]
    heirs = heirs or [each for each in found.merged if not each.is_silenced(now)]
    if heirs:
        found.incident = min(heirs, key=_seniority)
    elif not found.has_spread:
        found.incident = min(found.merged, key=lambda each: each.silenced_until or now)
    found.merged = [each for each in found.merged if each is not found.incident]


def _seniority(incident: Incident) -> tuple[int, bool, datetime]:
    return -Severity(incident.announced).rank, not incident.acknowledged_at, incident.opened_at


def _was_alerted(incident: Incident | None) -> bool:
    return bool(incident and incident.alerted_at)
