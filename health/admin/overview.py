"""The overview: what is wrong, then the machinery and its traffic, then one page of jobs, worst first."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from django.http import QueryDict

from teei.health import verdicts
from teei.health.admin import incidents, job_list, strips, traffic
from teei.health.causes import Cause, Severity
from teei.health.models import Incident
from teei.health.verdicts import Assessment, Problem, Verdict
from teei.jobs.reports import history, limits, session, snapshot

NAMED_AT_THE_TOP = 3
TALLIED = {Severity.CRITICAL: "critical", Severity.WARNING: "with a warning", Severity.OK: "fine"}


@session.one_instant()
def context(query: QueryDict) -> dict[str, Any]:
    open_incidents = incidents.open_by_key()
    facts = snapshot.take(brief=True, keys=open_incidents)
    assessment = verdicts.assess(facts)
    listed = [*filter(job_list.is_listed, assessment.verdicts)]
    jobs = job_list.context(facts, listed, query)
    slots = history.latest_slots([verdict.subject for verdict in jobs["shown"]], strips.LENGTH)
    return {
        "title": "Overview",
        "assessment": assessment,
        "facts": facts,
        **_headline(assessment, open_incidents),
        **incidents.watchdog(facts.now),
        "partitions": limits.busiest_partitions(facts.now) if facts.lanes else None,
        "traffic": traffic.context(facts),
        **_tally(listed),
        **jobs,
        "rows": [
            (verdict, strips.compact(slots[verdict.subject.key]), open_incidents.get(verdict.incident_key))
            for verdict in jobs["shown"]
        ],
        "legend": strips.legend(state for states in slots.values() for state in states[-strips.LENGTH :]),
    }


def _tally(listed: list[Verdict]) -> dict[str, Any]:
    counts: Counter[Severity] = Counter()
    for verdict in listed:
        counts[verdict.severity] += 1 + len(verdict.subject.alike)
    tally = ", ".join(f"{count:,} {TALLIED[severity]}" for severity, count in counts.items())
    return {"total": counts.total(), "tally": tally}


def _headline(assessment: Assessment, open_incidents: Mapping[str, Incident]) -> dict[str, Any]:
    """Every problem that jobs share, and the worst of the jobs that are wrong by themselves."""
    # Only the watchdog asks the peers, so their incidents are all that this process knows of them.
    peers = [each for each in open_incidents.values() if each.cause == Cause.PEER and not each.clear_since]
    shared = [problem for problem in assessment.problems if not problem.shared_key]
    own = sorted((each for each in assessment.concerns() if each.shared_key), key=lambda each: -each.severity.rank)
    concerns: list[Problem | Incident] = [*shared, *peers, *own[:NAMED_AT_THE_TOP]]
    concerns.sort(key=lambda concern: -Severity(concern.severity).rank)
    return {
        "severity": concerns[0].severity if concerns else Severity.OK,
        "concerns": [(each, each in own[:NAMED_AT_THE_TOP], open_incidents.get(each.key)) for each in concerns],
        "more_sick": sum(len(each.affected) for each in own[NAMED_AT_THE_TOP:]),
    }
