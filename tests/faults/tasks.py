import os
import signal
import time

from billiard.util import set_pdeathsig
from celery.worker.control import inspect_command
from django.db import connection, connections
from django.utils import timezone, translation

from teei.jobs import job
from tests.club.models import Note
from tests.faults.gates import wait_at


@job
def gated(run, gate):
    """Its first attempt waits with no transaction open. Its effect has no key, so only the fence guards it."""
    if run.attempt == 1:
        wait_at(gate)
    with run.atomic():
        Note.write(str(run.id), run.attempt)


@job
def gated_inside(run, gate):
    with run.atomic():
        Note.write(str(run.id), run.attempt)
        if run.attempt == 1:
            wait_at(gate)


@job
def gated_inside_once(run, gate):
    def effect():
        Note.write(str(run.id), run.attempt)
        if run.attempt == 1:
            wait_at(gate)

    run.once(run.id, effect)


@job(attempts=1)
def last_chance(run, gate):
    with run.atomic():
        Note.write(str(run.id), run.attempt)
        wait_at(gate)


@job(attempts=1)
def untidy(run, gate):
    try:
        wait_at(gate)
    finally:
        raise OSError("could not tidy up")


@job
def idle(run, gate):
    """Makes no query of its own, so an outage cannot fail it."""
    wait_at(gate)


@job(attempts=1)
def fails_at_length(run, gate):
    """What its child then tells the main process is more than a pipe holds."""
    wait_at(gate)
    raise ValueError(["long" * 25] * 1000)


@job(time_limit=3, attempts=1)
def hangs(run, gate):
    while True:
        try:
            wait_at(gate)
        except BaseException:  # Nothing short of a kill stops it.
            continue


@job
def kills_itself(run):
    os.kill(os.getpid(), signal.SIGKILL)


@job(lane="pair")
def laned(run):
    time.sleep(0.2)


@job
def slow(run):
    time.sleep(0.8)


@job(overlap=True)
def slow_and_overlapping(run):
    time.sleep(0.8)


@job
def reads(run):
    Note.objects.count()


SESSION = """
SELECT current_user, current_setting('search_path'), current_setting('TimeZone'), current_setting('statement_timeout'),
    to_regclass('pg_temp.litter')::text, (SELECT count(*) FROM pg_listening_channels()),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()), pg_backend_pid()
"""
LITTER = """
CREATE TEMP TABLE IF NOT EXISTS litter (); LISTEN litter; SELECT pg_advisory_lock(1);
SET search_path = public, pg_catalog; SET TIME ZONE 'Asia/Tokyo'; SET statement_timeout = '1h';
"""


@job
def litters(run):
    """Returns the state that it found, and leaves another behind."""
    with connection.cursor() as cursor:
        cursor.execute(SESSION)
        *session, backend = cursor.fetchone()
        found = [*session, translation.get_language(), timezone.get_current_timezone_name()]
        cursor.execute(LITTER)
    translation.activate("de")
    timezone.activate("Asia/Tokyo")
    return {"backend": backend, "found": found}


@inspect_command()
def cancelled_timers(state):
    return sum(scheduled.entry.canceled for scheduled in state.consumer.hub.timer.queue)


@job
def outlives_its_parent(run, gate):
    """As any child does where Celery cannot ask the kernel to kill it with its parent."""
    set_pdeathsig(0)
    wait_at(gate)
    run.once(run.id, Note.write, str(run.id), run.attempt)


@job
def closes_its_connections(run, gate):
    connections.close_all()
    wait_at(gate)
