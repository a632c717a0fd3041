"""What an operator can do about an incident. A change is logged with who and why; the same again does nothing.

Each raises `Refused`, or returns what there is to say if the result is not simply what was asked for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.utils import timezone

from teei.health.models import Incident, Watch
from teei.health.templatetags.teei_health import stamp
from teei.jobs import conf, db, operations
from teei.jobs.errors import Refused
from teei.jobs.text import storable

LONGEST_SILENCE = timedelta(days=30)
#: The operators' log has the older ones.
MOST_NOTES = 20


def acknowledge(incident_id: int, *, who: str, why: str = "") -> str:
    """Stop its reminders. It still alerts if it gets worse, and when it recovers."""
    with _locked(incident_id) as incident:
        _require_open(incident)
        first = not incident.acknowledged_at
        if first:
            _narrow(incident)
            incident.acknowledged_at, incident.acknowledged_by = db.now(), storable(who, 200)
        _sign(incident, "acknowledge", who, why, changed=first)
    return "" if first else f"{incident.name!r} was already acknowledged by {incident.acknowledged_by}."


def silence(incident_id: int, *, until: datetime, who: str, why: str = "") -> str:
    """Send nothing about this problem until then, even if it goes and comes back. A longer silence stays."""
    now = db.now()
    if timezone.is_naive(until):
        until = timezone.make_aware(until)
    if until <= now:
        raise Refused("That time has already passed. Give a later time.")
    if until > now + LONGEST_SILENCE:
        raise Refused(f"A silence lasts {LONGEST_SILENCE.days} days at most. Give an earlier time.")
    with _locked(incident_id) as incident:
        _require_open(incident)
        longer = not incident.silenced_until or incident.silenced_until < until
        if longer:
            _narrow(incident)
            incident.silenced_until, incident.silenced_by = until, storable(who, 200)
        _sign(incident, "silence", who, why, changed=longer)
    if longer:
        return ""
    ends = stamp(incident.silenced_until)
    return f"{incident.name!r} was already silenced by {incident.silenced_by} until {ends}, and that silence stays."


def unsilence(incident_id: int, *, who: str, why: str = "") -> str:
    """Lift the silence of this problem, also if the incident has ended."""
    with _locked(incident_id) as given:
        now, incident = db.now(), holder_of_silence(given)
        if not incident.is_silenced(now):
            raise Refused(f"{incident.name!r} is not silenced, so there is nothing to lift.")
        incident.of_this_problem().filter(silenced_until__gt=now).update(silenced_until=None, silenced_by="")
        incident.silenced_until, incident.silenced_by = None, ""
        _sign(incident, "unsilence", who, why, changed=True)
    lifted = f"Unsilenced {incident.name!r}, but it"
    if incident.merged_into_id and (whole := Incident.silences(now).filter(pk=incident.merged_into_id).first()):
        return f"{lifted} is part of the incident {whole.name!r}, which {whole.silenced_by} has silenced."
    if incident.acknowledged_at and not incident.closed_at:
        return f"{lifted} is still acknowledged by {incident.acknowledged_by}, so no reminder is sent."
    return ""


def holder_of_silence(incident: Incident) -> Incident:
    """A problem that comes back takes its silence along to the new incident."""
    return incident.of_this_problem().first() or incident


@contextmanager
def _locked(incident_id: int) -> Iterator[Incident]:
    with db.atomic():
        # Between two passes, or the watchdog could copy to a new incident a silence that is being lifted.
        list(Watch.objects.filter(pk=conf.deployment()).select_for_update())
        incident = Incident.here().filter(pk=incident_id).select_for_update(no_key=True).first()
        if incident is None:
            raise Refused(f"There is no incident {incident_id} in this deployment.")
        yield incident


def _require_open(incident: Incident) -> None:
    if incident.merged_into_id:
        raise Refused("That incident has become part of one that its job's periodic tasks share. Act on that one.")
    if incident.closed_at:
        back = incident.of_this_problem().filter(closed_at=None).exists()
        raise Refused(f"That incident ended at {stamp(incident.ended_at)}." + " It is back, as a new incident." * back)


def _narrow(incident: Incident) -> None:
    """Whoever mutes the last periodic task of a shared incident is shown that task, and means no other."""
    if incident.key != incident.shared_key and not incident.is_silenced(db.now()):
        incident.shared_key = ""


def _sign(incident: Incident, verb: str, who: str, why: str, *, changed: bool) -> None:
    """Store the change. A new note is kept even if nothing else has changed."""
    note = {"verb": verb, "who": storable(who, 200), "text": storable(why.strip(), 1000)}
    if not changed and (not note["text"] or any(note.items() <= each.items() for each in incident.notes)):
        return
    if note["text"]:
        incident.notes = [*incident.notes, {**note, "at": db.now().isoformat()}][-MOST_NOTES:]
    incident.save()
    kind, _, cursor_id = incident.key.partition(":")
    operations.log(verb, str(incident), who, why, cursor_id=int(cursor_id) if kind == "cursor" else None)
