"""The one incident that cannot be stored first. It lives in memory until the database is back."""

from collections import defaultdict, deque
from datetime import timedelta

from django.utils import timezone

from teei.health.models import Alert, Incident
from teei.health.verdicts import Problem
from teei.health.watchdog import alerting, sending
from teei.health.watchdog.channels import Channel


class Blackout:
    def __init__(self) -> None:
        self.is_on = False
        self._incident: Incident | None = None
        #: By channel. Only that channel's thread takes from one.
        self._held: dict[str, deque[Alert]] = defaultdict(deque)
        self._stored_as: int | None = None

    def observe(self, problem: Problem, patience: timedelta) -> None:
        now = timezone.now()
        self.is_on = True
        self._incident = self._incident or alerting.new_incident(problem, now)
        for alert in alerting.observe(self._incident, problem, now, patience):
            self._held[alert.channel].append(alert)

    def end(self) -> None:
        """Store the incident, so that it recovers as any other does, and only once however many watchdogs saw it."""
        if self.is_on and (incident := self._incident) and incident.alerted_at:
            seen = ("name", "cause", "severity", "reason", "announced", "alerted_at", "reminders", "clear_since")
            state = {field: getattr(incident, field) for field in seen}
            stored, _ = Incident.objects.update_or_create(
                deployment=incident.deployment,
                key=incident.key,
                closed_at=None,
                defaults=state,
                create_defaults={**state, "opened_at": incident.opened_at},
            )
            self._stored_as = stored.pk
        self.is_on = False

    def remember(self) -> None:
        """While a flapping database's incident stays open, the next blackout is part of it."""
        self._incident = Incident.here().filter(key="database", closed_at=None).first()

    def has_work(self, channel: Channel) -> bool:
        return bool(self._held[channel.id])

    def send(self, channel: Channel) -> None:
        for alert in list(self._held[channel.id]):
            if alert.next_try_at and alert.next_try_at <= timezone.now():
                sending.attempt(alert, channel, timezone.now())
            if alert.next_try_at:
                return

    def hand_over(self, channel: Channel) -> None:
        held = self._held[channel.id]
        while held:
            held[0].incident_id = self._stored_as
            held[0].save()
            held.popleft()
