import ctypes
import os
import time
from pathlib import Path

from celery import Task, shared_task
from django.db import connection

from teei.jobs import job
from tests.club.models import Note
from tests.faults.gates import wait_at


@job
def waits(run, gate):
    wait_at(gate)


@job(at_most_once=True)
def waits_once(run, gate):
    wait_at(gate)


@shared_task
def plain(gate):
    wait_at(gate)


@shared_task(acks_late=True)
def late(gate):
    wait_at(gate)


@job(lease=1)
def writes_in_a_loop(run, gate):
    Path(gate, f"{os.getpid()}.arrived").touch()
    try:
        while not Path(gate, "open").exists():
            try:
                Note.write("row")
                time.sleep(0.05)
            except Exception:
                continue
    finally:
        Path(gate, "cleaned up").touch()


@job(lease=1)
def queries(run):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(100) AS endless")


class Tidy(Task):
    def after_return(self, status, *_):
        Note.write(f"after {status}")


@shared_task(base=Tidy)
def tidy(gate):
    wait_at(gate)


@shared_task(base=Tidy)
def tidy_and_queries():
    queries.declaration.function(None)


@shared_task
def stubborn(gate):
    while True:
        try:
            return wait_at(gate)
        except Exception as error:
            Note.write(type(error).__name__)


def _wait_in_c(library, gate):
    Path(gate, f"{os.getpid()}.arrived").touch()
    library(None).system(f"while [ -d '{gate}' -a ! -e '{gate}/open' ]; do sleep 0.05; done".encode())


@shared_task(acks_late=True)
def never_yields(gate):
    _wait_in_c(ctypes.CDLL, gate)


@shared_task(acks_late=True)
def holds_the_interpreter(gate):
    _wait_in_c(ctypes.PyDLL, gate)


@job(attempts=1)
def queries_in_a_transaction(run):
    with run.atomic():
        queries.declaration.function(run)
