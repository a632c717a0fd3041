"""A job's page: its verdict, its latest runs as a strip, plots and a table, and its incidents."""

from collections.abc import Sequence
from typing import Any

from django.db.models import F, Max, Q, Sum

from teei.health import snapshot, verdicts
from teei.health.admin import history, incidents, plots, strips
from teei.health.causes import Cause
from teei.health.facts import Subject
from teei.health.verdicts import Verdict
from teei.jobs import registry
from teei.jobs.models import Action, Attempt, Marker
from teei.jobs.models.sweeps import Sweep

BY_HAND_SHOWN, INCIDENTS_SHOWN, LOG_SHOWN = 5, 10, 20
SHOWN_BY = {
    Cause.FAILED: "failed",
    Cause.UNCERTAIN: "uncertain",
    Cause.UNDISPATCHED: "undispatched",
    Cause.RETRYING: "retrying",
    Cause.DEGRADED: "degraded",
}


def context(key: str) -> dict[str, Any] | None:
    facts = snapshot.take()
    if not (verdict := _find(verdicts.assess(facts).verdicts, key)):
        return None
    subject = verdict.subject
    runs = history.latest_runs(subject)
    by_hand = history.latest_by_hand(subject, BY_HAND_SHOWN)
    _measure([*runs, *by_hand])
    mine = {"cursor": subject.cursor_id} if subject.periodic else {"job": subject.job}
    return {
        "title": subject.name,
        "now": facts.now,
        "verdict": verdict,
        "subject": subject,
        "incident": incidents.open_by_key().get(verdict.incident_key),
        "incidents": incidents.about(subject)[:INCIDENTS_SHOWN],
        "strip": strips.linked(runs),
        "plots": _plots(subject, runs),
        "runs": runs[::-1],
        "by_hand": by_hand,
        "culprit": _culprit(verdict, runs),
        "pause_verb": "resume" if subject.pause else "pause",
        "legend": strips.legend(run.state for run in runs),
        "duplicates": sum(run.duplicates for run in runs),
        "mine": mine if all(mine.values()) else None,
        "log": _log(subject),
    }


def _find(found: Sequence[Verdict], key: str) -> Verdict | None:
    """A link may name the periodic task's row, an entry that has since been given one, or a job's previous name."""
    kind, _, name = key.partition(":")
    if kind == "job":
        name = registry.policy(name).name
        key = Marker.of_job(name)

    def stands_for(subject: Subject) -> bool:
        return name == {"row": subject.row_id and str(subject.row_id), "entry": subject.name, "job": subject.job}.get(
            kind
        )

    exact = [verdict for verdict in found if verdict.subject.key == key]
    return next(iter(exact or (verdict for verdict in found if stands_for(verdict.subject))), None)


def _measure(runs: Sequence[Any]) -> None:
    """Give each run its longest wait and its longest attempt, which is what a time limit bounds, and its backlog."""
    attempts = Attempt.objects.filter(run__in=runs).order_by().values_list("run")
    longest = attempts.annotate(waited=Max(F("started_at") - F("due_at")), ran=Max(F("ended_at") - F("started_at")))
    times = {run: (max(0, waited.total_seconds()), ran.total_seconds()) for run, waited, ran in longest}
    left = dict(Sweep.objects.filter(run__in=runs).order_by().values_list("run").annotate(left=Sum("left_over")))
    for run in runs:
        run.waited, run.ran = times.get(run.pk, (None, None))
        run.left_over = int(left[run.pk]) if run.pk in left and run.outcome else None


def _plots(subject: Subject, runs: Sequence[Any]) -> list[plots.Plot]:
    policy = subject.policy
    drawn = (
        plots.times("Running time", [(run, run.ran) for run in runs], policy.time_limit, "limit"),
        plots.times("Waiting time", [(run, run.waited) for run in runs], policy.grace, "grace"),
        plots.backlog([(run, run.left_over) for run in runs]),
    )
    return [plot for plot in drawn if plot]


def _culprit(verdict: Verdict, runs: Sequence[Any]) -> Any:
    """The latest run that shows the verdict's cause. One that nobody has settled may be older than the strip."""
    subject, state = verdict.subject, SHOWN_BY.get(verdict.cause)
    if found := next((run for run in reversed(runs) if run.state == state and not run.skip), None):
        return found
    unsettled = history.runs().filter(unsettled=True, job__in=history.names(subject), cursor=subject.cursor_id)
    return state and unsettled.filter(outcome=state).order_by("-slot").first()


def _log(subject: Subject) -> list[Action]:
    about = Q(cursor=None, target=subject.name)
    if subject.cursor_id:
        about |= Q(cursor=subject.cursor_id)
    return list(Action.objects.filter(about).order_by("-at")[:LOG_SHOWN])
