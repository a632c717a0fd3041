"""Rows of the two programmes, with times in minutes from now."""

import os
from datetime import timedelta
from itertools import count

from django.utils import timezone

from jobs.models import Run
from teei.common.meetings import Status
from teei.mentorship.models import Mentee, Mentor, Session
from teei.tutoring.models import Learner, Opening, Tutor

DAY = 24 * 60
ROOM = "https://video.test/room"

numbers = count(1)


def minutes(n):
    return timezone.now() + timedelta(minutes=n)


def person(model, **fields):
    name = f"{model._meta.model_name}{next(numbers)}"
    return model.objects.create(**{"name": name, "email": f"{name}@example.test", **fields})


def booking(starts_in, tutor=None, learner=None, **fields):
    opening = Opening.objects.create(tutor=tutor or person(Tutor), starts_at=minutes(starts_in))
    return opening.book(learner or person(Learner), **fields)


def unanswered(answer_in=-1, **fields):
    return booking(DAY, status=Status.REQUESTED, answer_by=minutes(answer_in), **fields)


def session(starts_in, **fields):
    times = {"starts_at": minutes(starts_in), "ends_at": minutes(starts_in + 45)}
    return Session.objects.create(mentor=person(Mentor), mentee=person(Mentee), **times, **fields)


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
