"""Flows for the tests. In the test's own process, `script` and `part` do whatever the test has written for them."""

import time

from teei.jobs import GiveUp, job
from tests.club.models import Latch, Member, Note

#: By name, a function of `run` and the other arguments.
written = {}


def write(text, result=None):
    Note.write(text)
    return result


@job(backoff=0)
def script(run, *args):
    return written["script"](run, *args)


@job(backoff=0)
def part(run, *args, **kwargs):
    return written["part"](run, *args, **kwargs)


@job(at_most_once=True)
def only_once(run):
    return written["only_once"](run)


@job(backoff=0)
def double(run, number):
    """It has no guard, so a second run shows."""
    Note.write(f"double {number}")
    return 2 * number


@job(attempts=1)
def fails_until(run, latch):
    Note.write(f"tries {latch}")
    if not Latch.objects.filter(name=latch).exists():
        raise GiveUp(f"{latch} is shut")
    return latch


@job
def pipeline(run, nap=0):
    numbers = run.step("extract", write, "extract", [1, 2, 3])
    doubled = run.wait([run.start(double, number) for number in numbers])
    run.sleep("nap", nap)
    return run.step("notify", write, f"notify {doubled}", sum(doubled))


def visit(member):
    member.visits += 1
    member.save()


@job
def visit_span(run, span):
    return run.sweep(Member.objects.filter(pk__range=span), visit)["done"]


@job
def visit_all(run, size):
    return run.spread(visit_span, Member.objects.all(), size=size)


@job
def held_step(run, name):
    def work():
        Latch.wait(name)
        Note.write(f"{name} done")

    Note.write(f"{name} began")
    run.progress(1, 3, "under way")
    run.step("held", work)
    run.step("next", write, f"{name} next")


@job
def held_steps(run, *names):
    run.wait([run.start(held_step, name) for name in names])
    run.step("after", write, "after")


@job
def until_stopped(run):
    Note.write("began")
    while not run.stopping:
        time.sleep(0.01)
    with run.atomic():
        Note.write("tidied")
