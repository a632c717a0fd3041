"""The overview: what is wrong, then the machinery and its traffic, then one page of jobs, worst first."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django.core.paginator import Paginator
from django.http import QueryDict

from teei.health import verdicts
from teei.health.admin import incidents, strips, traffic
from teei.health.causes import Cause, Severity, State
from teei.health.models import Incident
from teei.health.verdicts import Assessment, Problem, Verdict
from teei.jobs.reports import history, session, snapshot

PAGE, NAMED_AT_THE_TOP = 50, 3
TALLIED = {Severity.CRITICAL: "critical", Severity.WARNING: "with a warning", Severity.OK: "fine"}


@session.one_instant()
def context(query: QueryDict) -> dict[str, Any]:
    facts = snapshot.take()
    assessment, open_incidents = verdicts.assess(facts), incidents.open_by_key()
    matching = _search(assessment.verdicts, query.get("q", ""))
    shown = query.get("show", "").strip().lower()
    if shown not in FILTERS:
        shown = ""
    page = Paginator([*filter(FILTERS[shown][1], matching)], PAGE).get_page(query.get("page"))
    slots = history.latest_slots([verdict.subject for verdict in page], strips.LENGTH)
    return {
        "title": "Overview",
        "assessment": assessment,
        "facts": facts,
        **_headline(assessment, open_incidents),
        **incidents.watchdog(facts.now),
        "traffic": traffic.context(facts),
        "filters": _filters(matching, shown),
        "page": page,
        "rows": [
            (verdict, strips.compact(slots[verdict.subject.key]), open_incidents.get(verdict.incident_key))
            for verdict in page
        ],
        "legend": strips.legend(state for states in slots.values() for state in states[-strips.LENGTH :]),
    }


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


def _filters(matching: Sequence[Verdict], shown: str) -> list[dict[str, Any]]:
    counted = [
        {"value": value, "label": label, "count": sum(map(fits, matching)), "chosen": value == shown}
        for value, (label, fits) in FILTERS.items()
    ]
    return [each for each in counted if each["count"] or each["chosen"] or not each["value"]]


def _search(found: Sequence[Verdict], text: str) -> Sequence[Verdict]:
    if not (words := text.casefold().split()):
        return found

    def fits(verdict: Verdict) -> bool:
        subject, policy = verdict.subject, verdict.subject.policy
        about = f"{subject.name} {subject.job} {subject.queue} {policy.lane} {policy.group} {verdict.reason}".casefold()
        return all(word in about for word in words)

    return [*filter(fits, found)]


def _headline(assessment: Assessment, open_incidents: Mapping[str, Incident]) -> dict[str, Any]:
    """Every problem that jobs share, and the worst of the jobs that are wrong by themselves."""
    # Only the watchdog asks the peers, so their incidents are all that this process knows of them.
    peers = [each for each in open_incidents.values() if each.cause == Cause.PEER and not each.clear_since]
    shared = [problem for problem in assessment.problems if not problem.shared_key]
    own = sorted((each for each in assessment.concerns() if each.shared_key), key=lambda each: -each.severity.rank)
    concerns: list[Problem | Incident] = [*shared, *peers, *own[:NAMED_AT_THE_TOP]]
    concerns.sort(key=lambda concern: -Severity(concern.severity).rank)
    counts = Counter(verdict.severity for verdict in assessment.verdicts)
    return {
        "severity": concerns[0].severity if concerns else Severity.OK,
        "tally": ", ".join(f"{count:,} {TALLIED[severity]}" for severity, count in counts.items()),
        "concerns": [(each, each in own[:NAMED_AT_THE_TOP], open_incidents.get(each.key)) for each in concerns],
        "more_sick": sum(len(each.affected) for each in own[NAMED_AT_THE_TOP:]),
    }
