"""Sends stored alerts, at least once, and each incident's in order."""

import logging
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now

from teei.health.models import Alert
from teei.health.watchdog.channels import Channel
from teei.health.watchdog.messages import Message
from teei.health.watchdog.tracking import own_incidents
from teei.jobs import db
from teei.jobs.text import summary

logger = logging.getLogger("health")

LONGEST_WAIT = 300
GIVE_UP_AFTER = timedelta(days=1)

# The row stays locked while it is sent: its twin skips it, and a watchdog that is killed frees it at once.
LET_GO = "SET LOCAL idle_in_transaction_session_timeout = '60s'"


def channels_with_work() -> set[str]:
    _unsent().filter(created_at__lt=Now() - GIVE_UP_AFTER).update(next_try_at=None)
    return set(_due().values_list("channel", flat=True))


def send_stored(channel: Channel) -> None:
    while True:
        with db.atomic():
            db.rows(LET_GO)
            alert = _due().filter(channel=channel.id).select_for_update(skip_locked=True).first()
            if alert is None:
                return
            attempt(alert, channel, db.now())
            alert.save()


def attempt(alert: Alert, channel: Channel, now: datetime) -> None:
    """Try once, and note on the alert how that went."""
    alert.tries += 1
    try:
        channel.send(Message(**alert.message))
    except Exception as error:  # An email backend may raise anything.
        alert.error = summary(error)
        alert.next_try_at = now + timedelta(seconds=min(2 ** min(alert.tries, 10), LONGEST_WAIT))
        logger.warning("%s did not take an alert, which will be sent again: %s", channel.label, alert.error)
    else:
        alert.sent_at, alert.next_try_at, alert.error = now, None, ""


def _unsent() -> QuerySet[Alert]:
    return Alert.objects.filter(next_try_at__isnull=False, incident__in=own_incidents())


def _due() -> QuerySet[Alert]:
    earlier = Alert.objects.filter(
        next_try_at__isnull=False,
        incident=OuterRef("incident"),
        channel=OuterRef("channel"),
        created_at__lt=OuterRef("created_at"),
    )
    return _unsent().filter(~Exists(earlier), next_try_at__lte=Now())
