from celery import shared_task

from teei.jobs import job
from tests.club.models import Latch, Note


@job
def note(run, text="tick"):
    """One effect for each slot, with no key: a second run of the slot would show."""
    with run.atomic():
        Note.write(f"{text} {run.slot.isoformat()}", run.attempt)


@job
def keyed(run, key):
    return run.once(key, Note.write, key, run.attempt)


@job(catch_up="all")
def every_slot(run):
    run.once(run.slot, Note.write, run.slot.isoformat(), run.attempt)


@job(backoff=0)
def flaky(run, failures):
    if run.attempt <= failures:
        raise RuntimeError(f"failure {run.attempt}")
    run.once(str(run.id), Note.write, "done", run.attempt)


@job
def held(run, latch):
    Note.write("started", run.attempt)
    Latch.wait(latch)
    run.once(str(run.id), Note.write, "done", run.attempt)


@shared_task
def plain(text="plain"):
    Note.write(text)
    return text
