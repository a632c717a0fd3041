"""Incidents, for their own page and for the jobs they are about, and whatever keeps their alerts from arriving."""

from datetime import datetime
from typing import Any, NamedTuple

from django.core.paginator import Page, Paginator
from django.db.models import Count, F, Max, Min, Q, QuerySet
from django.http import QueryDict

from teei.health.models import Alert, Incident, Watch
from teei.jobs import db
from teei.jobs.reports.snapshot.facts import Subject

PAGE, ALERTS_SHOWN, SILENCES_SHOWN = 25, 20, 5


class FailingChannel(NamedTuple):
    label: str
    error: str
    since: datetime
    undelivered: int


def context(query: QueryDict) -> dict[str, Any]:
    now, only_silenced = db.now(), query.get("show", "").strip().lower() == "silenced"
    listed = Incident.silences(now) if only_silenced else Incident.here()
    # The open ones first, and "critical" sorts before "warning". A shared one comes before its parts.
    open_first = listed.alias(part=Q(merged_into__isnull=False)).order_by(
        "part", F("closed_at").desc(nulls_first=True), "severity", "-opened_at", "-pk"
    )
    page: Page[Any] = Paginator(open_first, PAGE).get_page(query.get("page"))
    alerts = list(Alert.objects.filter(incident__in=list(page)).order_by("-created_at", "pk"))
    standing = set(Incident.silences(now).filter(pk__in=[each.pk for each in page]).values_list("pk", flat=True))
    for incident in page:
        its = [alert for alert in alerts if alert.incident_id == incident.pk]
        incident.latest_alerts = its[:ALERTS_SHOWN]
        incident.sent = sum(alert.sent_at is not None for alert in its)
        incident.unsent = len(its) - incident.sent
        incident.is_a_jobs = incident.key.partition(":")[0] in ("cursor", "job", "row", "entry")
        incident.silence_moved_on = incident.closed_at and incident.pk not in standing
    return {"title": "Incidents", "page": page, "only_silenced": only_silenced, **watchdog(now)}


def watchdog(now: datetime) -> dict[str, Any]:
    """Whether somebody would hear of a problem."""
    watch, silences = Watch.here(), Incident.silences(now).order_by("-silenced_until", "pk")
    watched = bool(watch.latest and now - watch.latest < Watch.ALIVE_FOR)
    failing = _failing_channels(watch)
    shown = list(silences.defer("affected")[:SILENCES_SHOWN])
    return {
        "now": now,
        "last_pass": watch.latest,
        "watched": watched,
        "no_channel": watched and watch.channels == {},
        "failing_channels": failing,
        "every_channel_fails": bool(failing) and len(failing) == len(watch.channels or ()),
        "silences": shown,
        "more_silences": silences.count() - SILENCES_SHOWN if len(shown) == SILENCES_SHOWN else 0,
    }


def open_by_key() -> dict[str, Incident]:
    return {incident.key: incident for incident in Incident.here().filter(closed_at=None).defer("affected")}


def about(subject: Subject) -> QuerySet[Incident]:
    return Incident.here().filter(Q(key=subject.key) | Q(affected__contains=[subject.name]))


def _failing_channels(watch: Watch) -> list[FailingChannel]:
    """A channel fails while it refuses an alert. One that was given up counts until the channel takes another."""
    alerts = Alert.objects.filter(deployment=watch.deployment).order_by()
    # This process may lack the watchdog's settings, and a watchdog of release 1 does not say what they are.
    waiting = alerts.filter(next_try_at__isnull=False).values_list("channel", flat=True).distinct()
    found = []
    for channel in waiting if watch.channels is None else watch.channels:
        its = alerts.filter(channel=channel)
        undelivered = its.filter(sent_at=None)
        if last_sent := its.aggregate(at=Max("sent_at"))["at"]:
            undelivered = undelivered.filter(Q(next_try_at__isnull=False) | Q(created_at__gt=last_sent))
        if refused := undelivered.exclude(error="").order_by("created_at").last():
            all_of_them = undelivered.aggregate(since=Min("created_at"), undelivered=Count("pk"))
            found.append(FailingChannel(refused.channel_label, refused.error, **all_of_them))
    return found
