"""Incidents, for their own page and for the jobs they are about."""

from datetime import datetime
from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import F, Q, QuerySet
from django.http import QueryDict

from teei.health.models import Alert, Incident, Watch
from teei.jobs import db
from teei.jobs.reports.snapshot.facts import Subject

PAGE, ALERTS_SHOWN = 25, 20


def context(query: QueryDict) -> dict[str, Any]:
    # The open ones first, and "critical" sorts before "warning".
    open_first = Incident.here().order_by(F("closed_at").desc(nulls_first=True), "severity", "-opened_at", "-pk")
    page: Page[Any] = Paginator(open_first, PAGE).get_page(query.get("page"))
    alerts = list(Alert.objects.filter(incident__in=list(page)).order_by("-created_at", "pk"))
    for incident in page:
        its = [alert for alert in alerts if alert.incident_id == incident.pk]
        incident.latest_alerts = its[:ALERTS_SHOWN]
        incident.sent = sum(alert.sent_at is not None for alert in its)
        incident.unsent = len(its) - incident.sent
        incident.is_a_jobs = incident.key.partition(":")[0] in ("cursor", "job", "row", "entry")
    return {"title": "Incidents", "page": page, **watchdog(db.now())}


def watchdog(now: datetime) -> dict[str, Any]:
    last_pass = Watch.last_pass_here()
    return {"now": now, "last_pass": last_pass, "watched": bool(last_pass and now - last_pass < Watch.ALIVE_FOR)}


def open_by_key() -> dict[str, Incident]:
    return {incident.key: incident for incident in Incident.here().filter(closed_at=None)}


def about(subject: Subject) -> QuerySet[Incident]:
    return Incident.here().filter(Q(key=subject.key) | Q(affected__contains=[subject.name]))
