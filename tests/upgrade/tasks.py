"""The project's code, which both releases run unchanged. But for flows, it uses only what release 1 has."""

import time
from pathlib import Path

from celery import shared_task

import jobs
from jobs import RetryLater, job
from tests.club.models import Latch, Member, Note

print(f"jobs is imported from {Path(jobs.__file__).resolve().parents[1]}.", flush=True)

SHORT_LEASE = 3


def route(name, *_, **__):
    return {"queue": "side"} if name == routed.name else None


def write(run, text):
    """An effect with no key: only the fence keeps it single."""
    with run.atomic():
        Note.write(text, run.attempt)


@job(lease=SHORT_LEASE)
def dies_waiting(run, text):
    if run.attempt == 1:
        Latch.wait("never")
    write(run, text)


@job
def effect(run, text, latch=None):
    if latch:
        Latch.wait(latch)
    write(run, text)


@job
def keyed(run, key):
    run.once(key, Note.write, key, run.attempt)


@job
def enqueues(run, text, latch):
    """It waits with a lock on the table of tickets, and then needs the table of runs."""
    with run.atomic():
        Latch.wait(latch)
        effect.enqueue(text)


@job(lane="single")
def laned(run, text, latch=None):
    if latch:
        Latch.wait(latch)
    time.sleep(0.05)  # Long enough for a second one to overlap it.
    write(run, text)


@job(backoff=0)
def flaky(run, text, wait=0):
    if run.attempt == 1:
        raise RetryLater("Not yet.", after=wait)
    write(run, text)


@job(lease=SHORT_LEASE)
def sweeps(run, text, stop_at):
    """Its first attempt stops for good inside that member's transaction. It has no key to hide a repeated row."""

    def greet(member):
        Note.write(f"{text} {member.name}", run.attempt)
        if (run.attempt, member.name) == (1, stop_at):
            Latch.wait("never")

    run.sweep(Member.objects.all(), greet)


@job(attempts=100, backoff=0.01)
def flow(run, text, children=1, queue=None):
    """Release 1 fails it at once, until it has a step or a child and is refused."""
    run.step("first", Note.write, f"{text} first")
    run.wait([run.start(for_release_1 if queue else effect, f"{text} child {n}") for n in range(children)])
    run.sleep("nap", 0.1)
    run.step("last", Note.write, f"{text} last")


@job(queue="old")
def for_release_1(run, text):
    write(run, text)


@job(catch_up="all")
def tick(run):
    write(run, f"tick {run.slot.isoformat()}")


@job(catch_up="all", jitter=2)
def jittered(run, text):
    """Release 1 takes the option for one of Celery's, which ignores it."""
    write(run, f"{text} {run.slot.isoformat()}")


@job(drain=5)
def drained(run, text):
    """Release 1 takes the option for one of Celery's, and gives each run its own message."""
    write(run, text)


@job
def in_turn(run):
    time.sleep(0.05)
    write(run, f"turn {run.slot.isoformat()}")


@job
def latched(run):
    Latch.wait("latched")


@job
def stubborn(run):
    """The slot at midnight backs off, and those after it must wait."""
    if run.slot.hour == 0:
        raise RetryLater("Not today.", after=3600)


@job
def routed(run):
    return routed.request.delivery_info["routing_key"]


@shared_task(bind=True)
def plain(self, text, retries=0):
    if self.request.retries < retries:
        raise self.retry(countdown=0)
    Note.write(text)
