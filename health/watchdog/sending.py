"""Sends stored alerts: at least once, each incident's in order, and no faster than a channel or a person takes them."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime, timedelta

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from teei.health import conf
from teei.health.causes import Severity
from teei.health.models import Alert
from teei.health.watchdog import messages
from teei.health.watchdog.channels import Channel, NotTaken, explain
from teei.health.watchdog.messages import Message
from teei.health.watchdog.tracking import own_incidents
from teei.jobs import db

logger = logging.getLogger("health")

LONGEST_WAIT = 300
GIVE_UP_AFTER = timedelta(days=1)
MINUTE = timedelta(minutes=1)

# A channel is locked while it is sent to: a twin skips it, and a watchdog that is killed frees it at once.
LET_GO = "SET LOCAL idle_in_transaction_session_timeout = '60s'"
TAKE_CHANNEL = "SELECT pg_try_advisory_xact_lock(hashtextextended('teei alerts ' || %(channel)s, 0)) AS ours"


def channels_with_work() -> set[str]:
    _unsent().filter(created_at__lt=Now() - GIVE_UP_AFTER).update(next_try_at=None)
    return set(_unsent().filter(next_try_at__lte=Now()).order_by().values_list("channel", flat=True).distinct())


def send_stored(channel: Channel) -> None:
    """It stops at the first failure, so a channel that is down gets one try a pass, however many alerts wait."""
    while True:
        with db.atomic():
            db.rows(LET_GO)
            if not (db.rows(TAKE_CHANNEL, channel=channel.id)[0]["ours"] and _send_next(channel)):
                return


def attempt(alert: Alert, channel: Channel, now: datetime, message: Message | None = None) -> None:
    """Try once, and note on the alert how that went."""
    alert.tries += 1
    began = time.monotonic()
    try:
        channel.send(message or Message.of(alert))
    except Exception as error:  # An email backend may raise anything.
        wait, final = (error.wait, error.final) if isinstance(error, NotTaken) else (0, False)
        pause = time.monotonic() - began + (wait or min(2 ** min(alert.tries, 10), LONGEST_WAIT))
        alert.error, alert.holds_channel = explain(error), bool(wait)
        alert.next_try_at = None if final else now + timedelta(seconds=pause)
        fate = "is given up" if final else "will be sent again"
        logger.warning("%s did not take an alert, which %s: %s", channel.label, fate, alert.error)
    else:
        alert.sent_at = now + timedelta(seconds=time.monotonic() - began)
        alert.next_try_at, alert.error, alert.holds_channel = None, "", False


def record_test(message: Message, errors: Mapping[Channel, str]) -> None:
    """So that the dashboard knows of a channel that fails, or that has been mended, before the next incident."""
    now = db.now()
    shared = {"deployment": message.deployment, "kind": message.kind, "title": message.title, "created_at": now}
    Alert.objects.bulk_create(
        Alert(
            channel=to.id,
            channel_label=to.label,
            message=asdict(message),
            tries=1,
            error=error,
            sent_at=None if error else now,
            **shared,
        )
        for to, error in errors.items()
    )


def _send_next(channel: Channel) -> bool:
    """Whether something was sent."""
    now, unsent = db.now(), _unsent().filter(channel=channel.id)
    if unsent.filter(holds_channel=True, next_try_at__gt=now).exists():
        return False
    sent = Alert.objects.filter(channel=channel.id, sent_at__gt=now - MINUTE)
    ours = sent.filter(incident__in=own_incidents())
    room = conf.alerts_per_minute() - ours.filter(summarised=False).count()
    if room <= 0 and ours.filter(summarised=True).exists():
        return False
    # A watchdog of release 1 locks the rows that it sends, and not the channel.
    if not (alert := _due(unsent, room).select_for_update(skip_locked=True).first()):
        return False
    if channel.gap and (last := sent.order_by("sent_at").values_list("sent_at", flat=True).last()):
        time.sleep(min(max(channel.gap - (now - last).total_seconds(), 0), channel.gap))
    if room > 0:
        attempt(alert, channel, db.now())
        alert.save()
    else:
        rest = list(unsent.select_for_update(skip_locked=True))
        attempt(alert, channel, db.now(), messages.summary(rest))
        outcome = {name: getattr(alert, name) for name in ("sent_at", "next_try_at", "error", "holds_channel")}
        its = Alert.objects.filter(pk__in=[each.pk for each in rest])
        its.update(tries=F("tries") + 1, summarised=alert.sent_at is not None, **outcome)
    return alert.sent_at is not None


def _unsent() -> QuerySet[Alert]:
    return Alert.objects.filter(next_try_at__isnull=False, incident__in=own_incidents())


def _due(unsent: QuerySet[Alert], room: int) -> QuerySet[Alert]:
    """Oldest first, or critical first if not all will fit. One that keeps being refused goes behind the others."""
    earlier = Alert.objects.filter(
        next_try_at__isnull=False,
        incident=OuterRef("incident"),
        channel=OuterRef("channel"),
        created_at__lt=OuterRef("created_at"),
    )
    due = unsent.filter(~Exists(earlier), next_try_at__lte=Now())
    order = ["tries", *["-critical"] * (unsent.count() > room), "created_at", "pk"]
    return due.alias(critical=Q(message__severity=Severity.CRITICAL)).order_by(*order)
