"""The flows that flows.py runs, and the same in Celery's canvas."""

import time

from celery import chord, shared_task

from teei.jobs import job
from tests.club.models import Member, Note

STEPS = 10
#: Seconds for which a row of the spread waits, as on another service.
WAIT = 0.03


@job
def steps(run, number):
    for step in range(STEPS):
        run.step(step, Note.write, f"{number} {step}")


@job
def child(run, number):
    run.once(number, Note.write, str(number))
    return number


@job
def fan_out(run, children):
    run.step("began", Note.write, "began")
    results = run.wait([run.start(child, number) for number in range(children)])
    assert results == list(range(children))
    run.step("joined", Note.write, "joined")


@job
def share(run, span):
    def call_out(member):
        time.sleep(WAIT)
        Note.write(str(member.pk))

    run.sweep(Member.objects.filter(pk__range=span), call_out, key=lambda member: member.pk)


@job
def spread(run):
    run.step("began", Note.write, "began")
    run.spread(share, Member.objects.all(), size=20)
    run.step("joined", Note.write, "joined")


@shared_task
def write_plain(text):
    Note.write(str(text))
    return text


@shared_task
def join_plain(results):
    assert results == list(range(len(results)))
    Note.write("joined")


@shared_task
def fan_out_plain(children):
    Note.write("began")
    chord(write_plain.s(number) for number in range(children))(join_plain.s())
