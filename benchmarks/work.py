"""The jobs and plain tasks that the benchmarks run."""

import time

from celery import shared_task, signals

from jobs import job
from tests.club.models import Member, Note


@job
def small(run, key):
    run.once(key, Note.write, key)


@shared_task
def small_plain(key=""):
    Note.write(key)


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
    Note.objects.bulk_create(Note(text=str(member.pk)) for member in members)


@job(time_limit=3600)
def sweeps(run, prefix, batch):
    fn = greet if batch else lambda member: Note.write(str(member.pk))
    run.sweep(Member.objects.all(), fn, key=lambda member: f"{prefix}:{member.pk}", batch=batch)
