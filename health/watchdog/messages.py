"""What an alert says. It is worded once, when it is decided, and every channel sends the same facts."""

from dataclasses import dataclass, field
from datetime import datetime
from uuid import uuid4

from django.utils import translation
from django.utils.timesince import timesince

from teei.health.causes import Severity
from teei.health.models import Alert, Incident
from teei.health.wording import listed, one_line, when
from teei.jobs import conf

MOST_NAMES = 50


@dataclass(frozen=True)
class Message:
    kind: str
    severity: str
    name: str
    title: str
    reason: str
    advice: str = ""
    cause: str = ""
    key: str = ""
    since: str | None = None
    affected: list[str] = field(default_factory=list)
    #: How many reminders there have been, this one included.
    reminder: int = 0
    deployment: str = field(default_factory=conf.deployment)
    #: The same on every try, so that a receiver can drop a repeat.
    id: str = field(default_factory=lambda: uuid4().hex)

    @property
    def body(self) -> str:
        lines = [self.reason]
        if self.affected and self.affected != [self.name]:
            lines.append(f"Held up: {listed(self.affected, 10)}.")
        if self.advice:
            lines.append(f"What to do: {self.advice}")
        return "\n".join(lines)

    @property
    def is_urgent(self) -> bool:
        """Critical, and nobody answered the first alert."""
        return self.severity == Severity.CRITICAL and self.kind == Alert.Kind.REMINDER


def about(incident: Incident, kind: Alert.Kind, now: datetime, now_true: str = "") -> Message:
    """`now_true` is what a recovered job's verdict says, since being paused ends an incident too."""
    recovered = kind == Alert.Kind.RECOVERED
    with translation.override(None):
        lasted = timesince(incident.opened_at, incident.clear_since or now).replace("\xa0", " ")
    heading = {
        Alert.Kind.OPENED: incident.severity.upper(),
        Alert.Kind.ESCALATED: f"NOW {incident.severity.upper()}",
        Alert.Kind.REMINDER: f"STILL {incident.severity.upper()} after {lasted}",
        Alert.Kind.RECOVERED: "RECOVERED",
    }[kind]
    ended = f"It lasted from {when(incident.opened_at)} to {when(incident.clear_since)}. {now_true}".strip()
    return Message(
        kind=kind.value,
        severity=str(Severity.OK if recovered else incident.severity),
        name=incident.name,
        title=one_line(f"[{incident.deployment}] {heading}: {incident.name} ({incident.get_cause_display()})"),
        reason=ended if recovered else incident.reason,
        advice="" if recovered else incident.advice,
        cause=str(incident.cause),
        key=incident.key,
        since=incident.opened_at.isoformat(),
        affected=incident.affected[:MOST_NAMES],
        reminder=incident.reminders,
    )


def test() -> Message:
    title = f"[{conf.deployment()}] TEST: alerts reach you"
    reason = "Somebody ran `manage.py watchdog --test-alert`. Nothing is wrong."
    return Message(Alert.Kind.TEST.value, Severity.OK.value, "Test", title, reason, key="test")
