from pathlib import Path

from teei.jobs import job
from tests.club.models import Member, Note
from tests.faults.gates import wait_at
from tests.support import driver


@job(at_most_once=True, lease=2)
def pays(run, gate):
    wait_at(gate)


@job(attempts=1, lease=2)
def writes_after(run, gate):
    """Only the database's doing brings it back for a second try."""
    wait_at(gate)
    run.once(run.id, Note.write, str(run.id), run.attempt)


@job(attempts=1)
def sweeps_side_by_side(run, gate):
    def each(member):
        Note.write(member.pk)
        Path(gate, f"{member.pk}.row").touch()
        wait_at(gate)

    return run.sweep(Member.objects.all(), each, concurrency=4)


@job
def inner(run):
    run.once(run.id, Note.write, "inner")


@job(lease=2)
def calls_another(run, gate):
    def effect():
        inner()
        Note.write(str(run.id), run.attempt)
        if run.attempt == 1:
            wait_at(gate)

    run.once(run.id, effect)


@job(lease=2)
def waits_inside(run, gate):
    with run.atomic():
        Note.write(str(run.id), run.attempt)
        if run.attempt == 1:
            wait_at(gate)


@job(attempts=1)
def shares_a_key(run, key):
    def effect():
        Note.write(key)
        driver.sql("SELECT pg_sleep(0.01)")

    run.once(key, effect)


@job(attempts=1)
def sweeps_quickly(run, name):
    return run.sweep(Member.objects.all(), lambda member: Note.write(name), key=lambda m: (name, m.pk), concurrency=3)
