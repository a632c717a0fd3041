"""A job's page: its verdict, its latest runs as a strip, plots and a table, and its incidents."""

from collections.abc import Sequence
from typing import Any

from teei.health import verdicts
from teei.health.admin import incidents, plots, strips
from teei.health.causes import Cause
from teei.health.verdicts import Verdict
from teei.jobs.reports import actions, history, snapshot
from teei.jobs.reports.snapshot.facts import Subject

BY_HAND_SHOWN, INCIDENTS_SHOWN, LOG_SHOWN, WAITING_SHOWN = 5, 10, 20, 3
SHOWN_BY = {
    Cause.FAILED: "failed",
    Cause.UNCERTAIN: "uncertain",
    Cause.UNDISPATCHED: "undispatched",
    Cause.EXPIRED: "skipped",
    Cause.RETRYING: "retrying",
    Cause.DEGRADED: "degraded",
}


def context(key: str) -> dict[str, Any] | None:
    facts = snapshot.take(brief=True, keys=[key])
    subject = facts.subject(key)
    if not subject or not (verdict := verdicts.assess(facts).verdict(subject.key)):
        return None
    runs, more_waiting = _latest(subject)
    by_hand = history.latest_by_hand(subject, BY_HAND_SHOWN)
    history.measure([*runs, *by_hand])
    history.add_attempts([*runs, *by_hand])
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
        "pause_verb": "resume" if subject.task.own_pause else "pause",
        "job_is_paused": any(pause.job for pause in subject.task.pauses),
        "group_is_paused": any(pause.group for pause in subject.task.pauses),
        "more_waiting": more_waiting,
        "legend": strips.legend(run.state for run in runs),
        "duplicates": sum(run.duplicates for run in runs),
        "mine": mine if all(mine.values()) else None,
        "log": actions.on_task(subject.name, subject.cursor_id, LOG_SHOWN, subject.job),
    }


def _latest(subject: Subject) -> tuple[list[Any], bool]:
    """Its latest runs, and whether some that wait were left out so that a backlog does not hide what ran."""
    runs = history.latest_runs(subject, strips.LENGTH)
    crowd = {run.pk for run in runs if run.state == "waiting"}
    if len(crowd) <= WAITING_SHOWN:
        return runs, False
    waiting = [run for run in runs if run.pk in crowd][-WAITING_SHOWN:]
    others = {run.pk: run for run in (*history.latest_ended(subject, strips.LENGTH), *runs) if run.pk not in crowd}
    return [*sorted(others.values(), key=lambda run: run.slot), *waiting][-strips.LENGTH :], True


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
    if verdict.cause == Cause.UNSENDABLE:
        return history.oldest_unsendable(verdict.subject)
    subject, state = verdict.subject, SHOWN_BY.get(verdict.cause)
    if found := next((run for run in reversed(runs) if run.state == state and _is_open(run)), None):
        return found
    return state and history.latest_unsettled(subject, state)


def _is_open(run: Any) -> bool:
    return run.unsettled or run.state in ("retrying", "degraded")
