"""Reading the stored rows. Only columns that release 1 has are asked for, so this works before the migration too."""

import json

import redis

from teei.jobs.models import Attempt, Run, Ticket
from tests.chaos.audit import most_at_once
from tests.club.models import Member, Note
from tests.support.waiting import until


def outcomes(*runs):
    """Wait until they have all ended."""
    found = Run.objects.filter(pk__in=runs)
    until(lambda: not found.filter(outcome=None).exists(), what="the runs to end")
    by_id = dict(found.values_list("pk", "outcome"))
    return [by_id[run] for run in runs]


def succeed(*runs):
    assert runs
    assert outcomes(*runs) == ["succeeded"] * len(runs)


def tickets(*runs, **conditions):
    return Ticket.objects.filter(pk__in=runs, **conditions)


def running(*runs):
    until(lambda: tickets(*runs, claimed_at__isnull=False).count() == len(runs), what="the runs to start")


def release_of(worker):
    return worker.partition("-")[0]


def attempts(run):
    """Which release made each attempt, and how it ended."""
    return [(release_of(attempt.worker), attempt.outcome) for attempt in Attempt.objects.filter(run_id=run)]


def peak(*runs):
    return most_at_once(Attempt.objects.filter(run_id__in=runs).values_list("started_at", "ended_at"))


def queued(redis_url):
    """The run of each message in Redis, by its task id."""
    with redis.Redis.from_url(redis_url) as broker:
        headers = [json.loads(message)["headers"] for message in broker.lrange("celery", 0, -1)]
    return {each["id"]: each["teei_run"] for each in headers}


def notes(prefix):
    """In the order of writing."""
    return [text for text in Note.texts() if text.startswith(prefix)]


def start_sweep(release, text):
    """Its first attempt commits 20 members of 40, and gets stuck in the transaction of the next."""
    Member.objects.bulk_create(Member(name=str(number)) for number in range(40))
    return release.enqueue("sweeps", text, "20")


def wait_until_halfway(text):
    until(lambda: len(notes(text)) == 20, what="half of the sweep")


def assert_sweep_resumed(text):
    greeted = Note.objects.filter(text__startswith=text).order_by("pk").values_list("text", "attempt")
    assert list(greeted) == [(f"{text} {number}", 1 if number < 20 else 2) for number in range(40)]
