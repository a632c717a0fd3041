"""The overview's list of jobs: searched, filtered and paged by name, so that only one page of them is read in full."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.core.paginator import Paginator
from django.http import QueryDict

from teei.health import verdicts
from teei.health.causes import Cause, Severity, State
from teei.health.verdicts import Verdict
from teei.jobs.reports import snapshot
from teei.jobs.reports.snapshot.facts import Snapshot

PAGE = 50
BUILT_IN = ("jobs.outbox.", "jobs.retention.")
#: As a verdict writes it. Periodic tasks that are alike differ in these.
TIME = re.compile(r"\d{4}-\d\d-\d\d [\d:]+ UTC")

#: A verdict, and the names of those that have it.
Match = tuple[Verdict, list[str]]


def _is(state: State) -> Callable[[Verdict], bool]:
    return lambda verdict: verdict.state == state


FILTERS: dict[str, tuple[str, Callable[[Verdict], bool]]] = {
    "": ("All", lambda verdict: True),
    "attention": ("Need attention", lambda verdict: verdict.severity != Severity.OK),
    **{
        state.value: (state.label, _is(state))
        for state in map(State, ("failing", "overdue", "degraded", "unknown", "paused", "disarmed", "healthy"))
    },
}


def is_listed(verdict: Verdict) -> bool:
    """A built-in job is not, until the project uses it."""
    subject = verdict.subject
    if subject.periodic or not subject.job.startswith(BUILT_IN):
        return True
    idle = verdict.cause in (Cause.NEVER_RAN, Cause.DISARMED, Cause.NEVER_ARMED)
    return not idle or any((subject.marker.last_outcome, subject.ended_as, *subject.work))


def context(facts: Snapshot, listed: list[Verdict], query: QueryDict) -> dict[str, Any]:
    words = query.get("q", "").casefold().split()
    matches = [(verdict, names) for verdict in listed if (names := _search(verdict, words))]
    if (shown := query.get("show", "").strip().lower()) not in FILTERS:
        shown = ""
    chosen = [(verdict, names) for verdict, names in matches if FILTERS[shown][1](verdict)]
    page = Paginator(_worst_first(chosen), PAGE).get_page(query.get("page"))
    return {"filters": _filters(matches, shown), "page": page, "shown": _verdicts_of([*page], chosen, facts)}


def _search(verdict: Verdict, words: list[str]) -> list[str]:
    subject, policy = verdict.subject, verdict.subject.policy
    names = subject.names
    if words:
        reason = TIME.sub("", verdict.reason) if subject.alike else verdict.reason
        about = f"{subject.job} {subject.queue} {policy.lane} {policy.group} {reason}".casefold()
        for word in (word for word in words if word not in about):
            names = [name for name in names if word in name.casefold()]
    return names


def _worst_first(matches: list[Match]) -> list[str]:
    by_severity: dict[Severity, list[str]] = {severity: [] for severity in reversed(Severity)}
    for verdict, names in matches:
        by_severity[verdict.severity] += names
    return [name for names in by_severity.values() for name in sorted(names)]


def _filters(matches: list[Match], shown: str) -> list[dict[str, Any]]:
    counted = [
        {"value": value, "label": label, "count": sum(len(names) for verdict, names in matches if fits(verdict))}
        for value, (label, fits) in FILTERS.items()
    ]
    return [
        {**each, "chosen": each["value"] == shown} for each in counted if each["count"] or each["value"] in ("", shown)
    ]


def _verdicts_of(names: list[str], matches: list[Match], facts: Snapshot) -> list[Verdict]:
    found = {verdict.name: verdict for verdict, _ in matches}
    cohorts = [verdict for verdict in found.values() if verdict.subject.alike]
    stood_for = {name: verdict for verdict in cohorts for name in names if name in verdict.subject.alike}
    if stood_for:
        for verdict in verdicts.assess(replace(facts, subjects=snapshot.in_full(facts, [*stood_for]))).verdicts:
            found[verdict.name] = verdict._replace(incident_key=stood_for[verdict.name].incident_key)
    return [found[name] for name in names]
