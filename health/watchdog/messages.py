"""What an alert says. It is worded once, when it is decided, and every channel sends the same facts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from hashlib import sha256
from uuid import uuid4

from django.utils import translation
from django.utils.text import Truncator
from django.utils.timesince import timesince

from teei.health.causes import RANKS, Severity
from teei.health.models import Alert, Incident
from teei.health.templatetags.teei_health import duration
from teei.health.wording import count, listed, one_line, when
from teei.jobs import conf
from teei.jobs.text import storable

MOST_NAMES, NAMES_IN_TEXT, LINES_IN_SUMMARY = 50, 10, 10
LONGEST_NAME, LONGEST_REASON = 200, 2000


@dataclass(frozen=True)
class Message:
    """Release 1 cannot send a stored message that has any other field."""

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

    @classmethod
    def of(cls, alert: Alert) -> "Message":
        return cls(**{each.name: alert.message[each.name] for each in fields(cls) if each.name in alert.message})

    @property
    def body(self) -> str:
        lines = [self.reason]
        if len(self.affected) >= MOST_NAMES:  # The list was cut, and the reason has the count.
            lines.append(f"Held up: {', '.join(map(repr, self.affected[:NAMES_IN_TEXT]))} and more.")
        elif self.affected and self.affected != [self.name]:
            lines.append(f"Held up: {listed(self.affected, NAMES_IN_TEXT)}.")
        if self.advice:
            lines.append(f"What to do: {self.advice}")
        return "\n".join(lines)

    @property
    def is_urgent(self) -> bool:
        """Critical, and nobody answered the first alert."""
        return self.severity == Severity.CRITICAL and (self.kind == Alert.Kind.REMINDER or self.reminder > 0)


def about(incident: Incident, kind: Alert.Kind, now: datetime, now_true: str = "", held_up: int = 0) -> Message:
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
    if recovered:
        length = duration((incident.ended_at or now) - incident.opened_at)
        reason = f"It lasted {length}, from {when(incident.opened_at)} to {when(incident.ended_at)}. {now_true}".strip()
    else:
        reason = incident.reason + f" It holds up {count(held_up, 'job')}." * (held_up >= MOST_NAMES)
    name = Truncator(incident.name).chars(LONGEST_NAME)
    return Message(
        kind=kind.value,
        severity=str(Severity.OK if recovered else incident.severity),
        name=incident.name,
        title=one_line(f"[{incident.deployment}] {heading}: {name} ({incident.get_cause_display()})"),
        reason=storable(reason, LONGEST_REASON),
        advice="" if recovered else incident.advice,
        cause=str(incident.cause),
        key=incident.key_in_alerts,
        since=incident.opened_at.isoformat(),
        affected=incident.affected[:MOST_NAMES],
        reminder=incident.reminders,
    )


def summary(alerts: Sequence[Alert]) -> Message:
    """One message in place of these, which come oldest first. It gives the latest word on each of their incidents."""
    latest = {alert.incident_id: Message.of(alert) for alert in alerts}
    news = sorted(latest.values(), key=lambda message: -RANKS[Severity(message.severity)])
    words = {Severity.CRITICAL: "critical", Severity.WARNING: "with a warning", Severity.OK: "recovered"}
    counts = Counter(Severity(message.severity) for message in news)
    tally = ", ".join(f"{number:,} {words[severity]}" for severity, number in counts.items())
    lines = [f"{count(len(alerts), 'alert')} did not fit in this minute, so here is how each incident stands."]
    lines += [f"- {message.title.removeprefix(f'[{message.deployment}] ')}" for message in news[:LINES_IN_SUMMARY]]
    lines += [f"- and {len(news) - LINES_IN_SUMMARY:,} more"] * (len(news) > LINES_IN_SUMMARY)
    return Message(
        kind=Alert.Kind.SUMMARY.value,
        severity=news[0].severity,
        name="Summary",
        title=one_line(f"[{conf.deployment()}] SUMMARY: {count(len(news), 'more incident')} ({tally})"),
        reason="\n".join(lines),
        advice="The admin's Incidents page has each of them in full.",
        key="summary",
        reminder=max((message.reminder for message in news if message.is_urgent), default=0),
        id=sha256(" ".join(str(alert.message.get("id")) for alert in alerts).encode()).hexdigest()[:32],
    )


def test() -> Message:
    title = f"[{conf.deployment()}] TEST: alerts reach you"
    reason = "Somebody ran `manage.py watchdog --test-alert`. Nothing is wrong."
    return Message(Alert.Kind.TEST.value, Severity.OK.value, "Test", title, reason, key="test")
