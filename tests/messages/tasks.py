import time

from celery import shared_task, signals

from teei.jobs import job
from tests.club.models import Note
from tests.faults.gates import wait_at


@shared_task
def waits(gate):
    wait_at(gate)


@job
def at_the_gate(run, gate):
    wait_at(gate)


@job
def brief(run):
    time.sleep(0.25)


@signals.task_prerun.connect
def note_prerun(task, **_):
    if task.name == waits.name:
        Note.write("prerun")
