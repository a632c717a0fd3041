"""Made-up people, with a session every half hour."""

from datetime import datetime, timedelta
from itertools import cycle

from teei.common.demo import attendance, people, quarter_hours
from teei.mentorship.models import Mentee, Mentor, Session


def populate(now: datetime) -> None:
    mentors, mentees = people(Mentor, 2), people(Mentee, 4)
    if Session.objects.filter(mentor__in=mentors, starts_at__gt=now).exists():
        return
    for n, (starts_at, mentor, mentee) in enumerate(zip(quarter_hours(now)[:18:2], cycle(mentors), cycle(mentees))):
        past = attendance(starts_at, guest_came=n % 3 > 0) if starts_at <= now else {}
        ends_at = starts_at + timedelta(minutes=30)
        Session(mentor=mentor, mentee=mentee, starts_at=starts_at, ends_at=ends_at, **past).book()
