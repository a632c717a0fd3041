"""What an operator can do about an incident. Each is logged with who and why, or raises `Refused`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from teei.health.models import Incident
from teei.health.wording import when
from teei.jobs import db, operations
from teei.jobs.errors import Refused
from teei.jobs.text import storable

LONGEST_SILENCE = timedelta(days=30)


def acknowledge(incident_id: int, *, who: str, why: str = "") -> None:
    """Stop its reminders. It still alerts if it gets worse, and when it recovers."""
    with _handling("acknowledge", incident_id, who, why) as incident:
        incident.acknowledged_at, incident.acknowledged_by = db.now(), storable(who, 200)


def silence(incident_id: int, *, until: datetime, who: str, why: str = "") -> None:
    """Send nothing about this problem until then, even if it goes and comes back."""
    now = db.now()
    if until <= now:
        raise Refused(f"{when(until)} has already passed. Give a later time.")
    if until > now + LONGEST_SILENCE:
        raise Refused(f"A silence lasts {LONGEST_SILENCE.days} days at most. Give an earlier time.")
    with _handling("silence", incident_id, who, why) as incident:
        incident.silenced_until, incident.silenced_by = until, storable(who, 200)


def unsilence(incident_id: int, *, who: str, why: str = "") -> None:
    with _handling("unsilence", incident_id, who, why) as incident:
        if not incident.is_silenced(db.now()):
            raise Refused("That incident is not silenced.")
        incident.silenced_until, incident.silenced_by = None, ""


@contextmanager
def _handling(verb: str, incident_id: int, who: str, why: str) -> Iterator[Incident]:
    with db.atomic():
        incident = Incident.here().filter(pk=incident_id).select_for_update(no_key=True).first()
        if incident is None:
            raise Refused(f"There is no incident {incident_id} in this deployment.")
        if incident.closed_at:
            raise Refused(f"That incident ended at {when(incident.closed_at)}.")
        yield incident
        incident.note = storable(why, 1000) or incident.note
        incident.save()
        kind, _, cursor_id = incident.key.partition(":")
        operations.log(verb, str(incident), who, why, cursor_id=int(cursor_id) if kind == "cursor" else None)
