"""The jobs and plain tasks that the benchmarks run."""

import json
import time

from celery import shared_task, signals
from django.db import connection
from django.utils import timezone

from teei.jobs import job
from tests.club.models import Member, Note


@job
def small(run, key):
    run.once(key, Note.write, key)


@job(drain=50)
def drained(run, key):
    run.once(key, Note.write, key)


@job(batch=100)
def batched(run, keys):
    now = timezone.now()
    Note.objects.bulk_create(Note(text=key, at=now, pid=0) for key in keys)


@job(batch=100)
def batched_in_sql(run, keys):
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO club_note (text, attempt, pid) SELECT json_array_elements_text(%s), 0, 0", [json.dumps(keys)]
        )


@job
def own_key(run):
    run.once(run.id, Note.write, str(run.id))


@job(lane="crm")
def limited(run, key):
    run.once(key, Note.write, key)


@shared_task
def small_plain(key=""):
    Note.write(key)


@shared_task
def small_floor(key):
    """The round trips and commits of a guarded run, around the smallest writes there are. It guards nothing."""
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO club_latch (name) VALUES (%s)", [f"claim {key}"])
        cursor.execute("BEGIN; INSERT INTO club_latch (name) VALUES (%s)", [key])
        Note.write(key)
        cursor.execute("COMMIT")
        cursor.execute("INSERT INTO club_latch (name) VALUES (%s)", [f"outcome {key}"])


@job
def prompt(run, called_at):
    Note.write(str(time.time() - called_at))


@shared_task
def prompt_plain(called_at):
    Note.write(str(time.time() - called_at))


@job
def punctual(run):
    Note.write(str(time.time() - run.slot.timestamp()))


@shared_task(bind=True)
def punctual_plain(self, every):
    """Stock beat has no slots: a tick is due an interval after it sent the one before."""
    if previous := self.request.headers["previous"]:
        Note.write(str(time.time() - previous - every))


_sent = [None]


@signals.before_task_publish.connect(sender=f"{__name__}.punctual_plain")
def stamp(headers, **_):
    headers["previous"], _sent[0] = _sent[0], time.time()


def hang():
    Note.write("started")
    time.sleep(600)


@job
def hangs(run):
    hang()


@shared_task
def hangs_plain():
    hang()


def greet(members):
    now = timezone.now()  # With a default from the database, bulk_create would be slow enough to hide the guard.
    Note.objects.bulk_create(Note(text=str(member.pk), at=now, pid=0) for member in members)


def greet_in_sql(members):
    with connection.cursor() as cursor:
        ids = ",".join(str(member.pk) for member in members)
        cursor.execute("INSERT INTO club_note (text, attempt, pid) SELECT unnest(%s::text[]), 0, 0", [f"{{{ids}}}"])


EFFECTS = {"bulk_create": greet, "sql": greet_in_sql, "create": lambda member: Note.write(str(member.pk))}


@job(time_limit=3600)
def sweeps(run, effect, batch=None, concurrency=1):
    run.sweep(Member.objects.all(), EFFECTS[effect], key=lambda member: member.pk, batch=batch, concurrency=concurrency)
