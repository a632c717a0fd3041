"""Jobs for real workers, which are killed part of the way through."""

import os
import signal
from contextlib import nullcontext
from unittest import mock

from teei.jobs import db, job
from teei.jobs.sweeps import sweeper
from tests.club.models import Latch, Member, Note

GREET = "INSERT INTO club_note (text, attempt, pid) SELECT unnest(%(names)s::text[]), %(attempt)s, 0"


@job
def big(run, keyed):
    def greet(batch):
        db.rows(GREET, names=[member.name for member in batch], attempt=run.attempt)
        if run.attempt <= 3 and int(batch[-1].name) > 25_000 * run.attempt:
            os.kill(os.getpid(), signal.SIGKILL)

    run.sweep(Member.objects.all(), greet, batch=1000, key=(lambda member: member.pk) if keyed else None)


@job
def out_of_order(run, remembers):
    def greet(member):
        Note.write(member.name, run.attempt)
        if (member.name, run.attempt) == ("3", 1):
            Latch.wait("never")

    with nullcontext() if remembers else mock.patch.object(sweeper, "stepped_rows", return_value=set()):
        run.sweep(Member.objects.all(), greet, concurrency=4)


@job
def a_round(run):
    """Has no key: only the claim keeps two attempts off one row."""
    for done, member in enumerate(run.claim(Member.objects.filter(visits=0), limit=30)):
        if (done, run.attempt) == (15, 1):
            Latch.wait("never")
        with run.atomic():
            Note.write(member.name, run.attempt)
            Member.objects.filter(pk=member.pk).update(visits=1)
