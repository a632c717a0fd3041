"""A job whose body each test supplies, so that a test reads from top to bottom."""

from collections import Counter

from teei.jobs import job
from teei.jobs.ledger.ending import Ending, end
from teei.jobs.ledger.hold import Hold
from teei.jobs.models import Attempt, Ended, Run, Ticket
from teei.jobs.models.sweeps import Sweep
from tests.club.models import Member, Note

bodies = []


@job(backoff=0)
def scripted(run):
    return bodies[-1](run)


def call(body):
    """Run `body(run)` inline, as a run of its own."""
    bodies.append(body)
    try:
        return scripted()
    finally:
        bodies.pop()


def work(worker, body):
    """Run `body(run)` through the worker's path, with its retries, and return the stored run."""
    bodies[:] = [body]
    handle = scripted.enqueue()
    worker.drain()
    return Run.objects.get(pk=handle.id)


def members(count):
    """Members called "1", "2" and so on, in the order of their primary keys."""
    return Member.objects.bulk_create(Member(name=str(number)) for number in range(1, count + 1))


def greet(member):
    Note.write(member.name)


def greet_all(batch):
    Note.objects.bulk_create(Note(text=member.name) for member in batch)


def by_pk(row):
    return row.pk


def greeted():
    return [int(text) for text in Note.texts()]


def each_once(count):
    return Counter(greeted()) == Counter(range(1, count + 1))


def counts(name=""):
    """Done, already done, failed and left over, as stored for the latest sweep of that name."""
    return Sweep.objects.filter(name=name).values_list("done", "already_done", "failed", "left_over").latest("pk")


def endings():
    return list(Attempt.objects.order_by("started_at").values_list("number", "outcome"))


def lose(run):
    """What the owner does when an attempt's lease runs out."""
    assert end(Hold.of(Ticket.objects.get(pk=run.id)), Ending(Ended.LOST))
