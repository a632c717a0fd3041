"""Rows of the two programmes, with times in minutes from now."""

import os
from datetime import timedelta
from itertools import count

from django.db import connection
from django.db.models import DateTimeField, F
from django.utils import timezone

from teei.common.meetings import Status
from teei.jobs.models import Run
from teei.mentorship.models import Mentee, Mentor, Session
from teei.tutoring.models import Booking, Learner, Opening, Tutor

DAY = 24 * 60
ROOM = "https://video.test/room"
TOLD = {"host_told_in_time": True, "guest_told_in_time": True}

numbers = count(1)


def minutes(n):
    return timezone.now() + timedelta(minutes=n)


def person(model, **fields):
    name = f"{model._meta.model_name}{next(numbers)}"
    return model.objects.create(**{"name": name, "email": f"{name}@example.test", **fields})


def times(starts_in):
    starts_at = minutes(starts_in)
    return {"starts_at": starts_at, "ends_at": starts_at + timedelta(minutes=45)}


def booking(starts_in, tutor=None, learner=None, **fields):
    """Only the rows: nobody is told."""
    people = {"tutor": tutor or person(Tutor), "learner": learner or person(Learner)}
    lesson = Booking.objects.create(**people, **{**times(starts_in), **fields})
    Opening.objects.create(tutor=lesson.tutor, starts_at=lesson.starts_at, held_for=lesson)
    return lesson


def unanswered(answer_in=-1, **fields):
    return booking(DAY, status=Status.REQUESTED, answer_by=minutes(answer_in), **fields)


def session(starts_in, mentor=None, mentee=None, **fields):
    people = {"mentor": mentor or person(Mentor), "mentee": mentee or person(Mentee)}
    return Session.objects.create(**people, **{**times(starts_in), **fields})


def let_pass(n, meeting):
    """Makes it so that all that the row records happened `n` minutes earlier."""
    moments = [field.name for field in meeting._meta.fields if isinstance(field, DateTimeField)]
    type(meeting).objects.filter(pk=meeting.pk).update(**{name: F(name) - timedelta(minutes=n) for name in moments})


def someone_waits_for_a_lock():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
        return cursor.fetchone()[0]


def fresh(row):
    return type(row).objects.get(pk=row.pk)


def queued_mail():
    return Run.objects.filter(job="jobs.outbox.mail").count()


def recipients(messages):
    return sorted(address for message in messages for address in message.to)


def last_run(job):
    return Run.objects.filter(job=job.name).latest("slot")


def bare_environment(**variables):
    """For a process that must see the site's defaults, and none of this shell's settings."""
    return {
        "PATH": os.environ["PATH"],
        "DJANGO_SETTINGS_MODULE": "teei.settings",
        "SECRET_KEY": "for-tests",
        **variables,
    }
