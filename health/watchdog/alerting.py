"""When an incident deserves an alert. These change the incident and return unsaved alerts; they store nothing."""

import logging
from dataclasses import asdict
from datetime import datetime, timedelta

from teei.health.causes import Severity
from teei.health.models import Alert, Incident
from teei.health.verdicts import Problem
from teei.health.watchdog import channels, messages
from teei.jobs import conf

logger = logging.getLogger("health")

#: The wait before the first reminder, which doubles up to the longest.
REMINDERS = {
    Severity.WARNING: (timedelta(hours=4), timedelta(hours=24)),
    Severity.CRITICAL: (timedelta(minutes=15), timedelta(hours=4)),
}


def new_incident(problem: Problem, now: datetime) -> Incident:
    return Incident(deployment=conf.deployment(), key=problem.key, opened_at=now)


def observe(incident: Incident, problem: Problem, now: datetime, patience: timedelta) -> list[Alert]:
    """The problem is there. It must outlast `patience`, so that a restart or a deploy wakes nobody."""
    if not incident.alerted_at or problem.cause == incident.cause:  # Else its recovery would name a cause never told.
        describe(incident, problem)
    incident.severity, incident.clear_since = problem.severity, None
    most = Incident.MOST_AFFECTED
    incident.affected = sorted({*incident.affected, *problem.affected[:most]})[:most]
    if incident.is_silenced(now) or now - incident.opened_at < patience:
        return []
    if problem.severity.rank > Severity(incident.announced).rank:
        kind = Alert.Kind.ESCALATED if incident.alerted_at else Alert.Kind.OPENED
        incident.announced, incident.reminders = problem.severity, 0
        if kind == Alert.Kind.ESCALATED:  # What was acknowledged was a lesser problem.
            incident.acknowledged_at, incident.acknowledged_by = None, ""
    elif _reminder_is_due(incident, now):
        kind = Alert.Kind.REMINDER
        incident.reminders += 1
    else:
        return []
    incident.alerted_at = now
    describe(incident, problem)
    return _alerts(
        incident, messages.about(incident, kind, now, held_up=0 if problem.members else len(problem.affected)), now
    )


def close(incident: Incident, now: datetime, now_true: str) -> list[Alert]:
    incident.closed_at = now
    if not incident.alerted_at or incident.is_silenced(now):
        return []
    return _alerts(incident, messages.about(incident, Alert.Kind.RECOVERED, now, now_true), now)


def describe(incident: Incident, problem: Problem) -> None:
    incident.name, incident.cause, incident.reason = problem.name, problem.cause, problem.reason


def _reminder_is_due(incident: Incident, now: datetime) -> bool:
    if incident.acknowledged_at or not incident.alerted_at:
        return False
    first, longest = REMINDERS[Severity(incident.severity)]
    return now - incident.alerted_at >= min(first * 2 ** min(incident.reminders, 10), longest)


def _alerts(incident: Incident, message: messages.Message, now: datetime) -> list[Alert]:
    logger.warning("%s %s", message.title, message.reason)
    shared = {"deployment": incident.deployment, "kind": message.kind, "title": message.title}
    return [
        Alert(channel=to.id, channel_label=to.label, message=asdict(message), created_at=now, next_try_at=now, **shared)
        for to in channels.configured()
    ]
