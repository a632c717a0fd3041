import ctypes
import os
import signal
import time

from teei.jobs import job
from tests.club.models import Latch, Note
from tests.groups import unguarded  # noqa: F401

#: What a test in this process wants done inside the job, with the item or the items.
extras = []


def misbehave(text):
    if text.startswith("bad"):
        raise ValueError(text)
    if text == "deadly":
        os.kill(os.getpid(), signal.SIGKILL)
    if text == "endless":
        time.sleep(600)
    if text == "greedy":
        ctypes.PyDLL(None).sleep(5)  # It keeps the interpreter's lock.
    if text == "slow":
        Latch.open("began")
        Latch.wait("slow")


@job(drain=5, attempts=2, backoff=3600)
def drained(run, text):
    for extra in extras:
        extra(run, text)
    misbehave(text)
    run.once(text, Note.write, text)
    return text.upper()


@job(batch=5, attempts=2, backoff=3600)
def batched(run, texts):
    """It has no key: only the transaction keeps a note single."""
    Note.objects.bulk_create(Note(text=text, attempt=len(texts)) for text in texts)
    for extra in extras:
        extra(run, texts)
    for text in texts:
        misbehave(text)
    return [text.upper() for text in texts]


@job
def other(run, text):
    Note.write(text)


@job
def fan(run, texts):
    return run.wait([run.start(batched, text) for text in texts] + [run.start(drained, 2 * text) for text in texts])
