"""The jobs under fire. All keep the default lease. They dawdle inside and after their transactions, to be hit there."""

import asyncio
import json
import os
import random
import sys
import time

from django.conf import settings

from teei.jobs import db, job, signals
from tests.club.models import Latch, Member, Note

# No table here has a unique constraint, so a doubled effect shows.
TABLES = """
CREATE TABLE chaos_effect (run uuid, attempt int, label text, fenced boolean);
CREATE TABLE chaos_order (run uuid);
CREATE TABLE chaos_appointment (number int);
CREATE TABLE chaos_owner (name text, since timestamptz);
CREATE FUNCTION chaos_note_owner() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN INSERT INTO chaos_owner VALUES (NEW.name, NEW.acquired_at); RETURN NULL; END $$;
CREATE TRIGGER noted AFTER INSERT OR UPDATE OF fence ON teei_jobs_lease
    FOR EACH ROW EXECUTE FUNCTION chaos_note_owner();
CREATE TABLE chaos_resend (run uuid, fence int, at timestamptz);
CREATE FUNCTION chaos_note_resend() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN INSERT INTO chaos_resend VALUES (NEW.run_id, NEW.fence, clock_timestamp()); RETURN NULL; END $$;
CREATE TRIGGER noted AFTER UPDATE OF sent_at ON teei_jobs_ticket
    FOR EACH ROW WHEN (NEW.fence > 0 AND NEW.sent_at IS NOT NULL) EXECUTE FUNCTION chaos_note_resend();
"""
MEMBERS, SPAN = 12, 4
LANE, SEATS = "pair", 2
#: Starts in a second, of the whole lane and of one partition.
RATE, RATE_EACH = 4, 2
LANES = {LANE: SEATS, "metered": {"seats": 3, "rate": f"{RATE}/s", "seats_each": 1, "rate_each": f"{RATE_EACH}/s"}}
#: Faults come so thickly that three attempts in a row can be lost, and a run that gave up would prove nothing.
PATIENT = {"attempts": 100, "backoff": 0.2}


def note_the_process(claim=None, hold=None, **_):
    """No row says which child of a worker made an attempt. Release 1 calls its claim a hold."""
    with open(settings.CHAOS_PROCESSES, "a") as notes:
        notes.write(f"{(claim or hold).run_id} {(claim or hold).fence} {os.getpid()} {'old' if hold else 'new'}\n")


if hasattr(settings, "CHAOS_PROCESSES"):
    signals.attempt_started.connect(note_the_process)


def if_new(**options):
    """Release 1's checks refuse an option that it does not know."""
    return options if hasattr(sys.modules[signals.__package__], "Snooze") else {}


def dawdle(most=0.3):
    time.sleep(random.uniform(0, most))


def write(run, label, fenced=True, lingers=0.3):
    row = {"run": run.id, "attempt": run.attempt, "label": label, "fenced": fenced}
    db.rows("INSERT INTO chaos_effect VALUES (%(run)s, %(attempt)s, %(label)s, %(fenced)s)", **row)
    dawdle(lingers)


def write_once(run, label):
    run.once(label, write, run, label)
    dawdle()


@job(**PATIENT)
def latest(run):
    write_once(run, f"latest {run.slot.timestamp()}")


@job(**PATIENT, catch_up="all")
def every(run):
    write_once(run, f"every {run.slot.timestamp()}")


@job(**PATIENT, catch_up="all", max_late=3, overlap=True)
def punctual(run):
    write_once(run, f"punctual {run.slot.timestamp()}")


@job(**PATIENT, lane=LANE)
def laned(run, fact):
    """Two runs are given each fact, and race for its key."""
    write_once(run, f"fact {fact}")


@job(**PATIENT, lane="metered")
def metered(run, _):
    run.once(run.id, write, run, f"metered {run.id}")


@job(**PATIENT)
def debounced(run, version):
    write_once(run, f"version {version}")


@job(**PATIENT, **if_new(drain=5))
def drained(run, _):
    """Most are quick. One in twenty is slow enough to have the rest handed back."""
    run.once(run.id, write, run, f"drained {run.id}", True, 0.005)
    dawdle(1 if random.random() < 0.05 else 0.005)


@job(attempts=10_000, backoff=0.01, lane=LANE, **if_new(batch=6))
def batched(run, labels):
    """It has no key. Release 1 would give it one label and not a list, so there it fails at its first line."""
    run.progress(0)
    for label in labels:
        write(run, label, True, 0.03)
    if len(labels) > 2 and random.random() < 0.2:
        raise RuntimeError("Halve me.")


@job(**PATIENT)
def unkeyed(run):
    """Only the fence guards these: each attempt writes its own, and may do so only while it holds the run."""
    for step in (1, 2):
        with run.atomic():
            write(run, f"step {step} of {run.id}, attempt {run.attempt}")
        dawdle(3)  # Long enough that most faults find a worker busy.


@job(**PATIENT)
def bulk(run):
    """The backlog, which never runs dry."""
    write_once(run, f"bulk {run.id}")


@job(**PATIENT)
def parent(run):
    run.once(run.id, child.enqueue, str(run.id))
    dawdle()


@job(**PATIENT)
def child(run, parent_id):
    """Its key is its own, so that only the parent's key stands between one letter and two."""
    run.once(run.id, write, run, f"letter from {parent_id}")


@job(at_most_once=True, attempts=1)
def outside_call(run):
    write(run, f"call {run.id}", fenced=False)
    dawdle(1)


@job(**PATIENT, budget=1.5)
def sweep(run):
    members = Member.objects.all()
    run.sweep(members, lambda member: write(run, f"visit {member.pk} by {run.id}"), concurrency=3)
    run.sweep(
        members,
        lambda batch: [write(run, f"digest {member.pk} of {minute(run.slot)}") for member in batch],
        name="digest",
        key=lambda member: (member.pk, minute(run.slot)),
        batch=3,
    )


def minute(slot):
    return int(slot.timestamp() // 60)


@job(**PATIENT, **if_new(jitter=1))
def appointment(run, number):
    """Code sets a one-off for each. Its key is its run's, so that a second run would show."""
    run.once(run.id, write, run, f"appointment {number}")


#: On release 1 these fail at their first line, until a new worker has them.
@job(attempts=10_000, backoff=0.01)
def awaiting(run):
    aonce = run.aonce

    async def both():
        await asyncio.gather(*(aonce(label, write, run, label) for label in (f"left {run.id}", f"right {run.id}")))

    return both()


@job(attempts=10_000, backoff=0.01)
def flow(run):
    run.step("first", write, run, f"first of {run.id}")
    swept = run.spread(flow_span, Member.objects.all(), str(run.id), size=SPAN)
    dawdle()
    run.sleep("nap", 0.5)
    run.wait([run.start(flow_leaf, str(run.id))])
    run.step("last", write, run, f"last of {run.id}, after {sum(swept)}")


@job(**PATIENT)
def flow_span(run, span, flow_id):
    def visit(members):
        write(run, f"span {members[0].pk} of {flow_id}")

    return run.sweep(Member.objects.filter(pk__range=span), visit, batch=SPAN)["done"]


@job(**PATIENT, lane=LANE)
def flow_leaf(run, flow_id):
    run.step("leaf", write, run, f"leaf of {flow_id}")


@job(**PATIENT)
def bait(run):
    """Holds still between a keyed effect and an unkeyed one, for the fault that is aimed there."""
    write_once(run, "bait")
    Latch.wait("bait")
    with run.atomic():
        write(run, f"bait, attempt {run.attempt}")


@job(**PATIENT)
def roll_call(run):
    """It only shows that a worker takes runs."""


@job(**PATIENT)
def stuck(run, name):
    """For a lone fault. Only its first attempt hangs."""
    if not Latch.objects.filter(name=name).exists():
        Latch.open(name)
        Note.write(name)
        time.sleep(600)


PERIODS = {latest: 1, every: 3, punctual: 2, sweep: 15}


def schedule():
    return {task.__name__: {"task": task.name, "schedule": seconds} for task, seconds in PERIODS.items()}


def owed(run, members):
    """The labels of the effects that must exist once this run has succeeded."""
    match run.job.rpartition(".")[2]:
        case "latest" | "every" | "punctual" as name:
            return [f"{name} {run.slot.timestamp()}"]
        case "laned":
            return [f"fact {run.arguments.strip('[]{},')}"]
        case "unkeyed":
            return [f"step {step} of {run.id}, attempt {run.last_attempt}" for step in (1, 2)]
        case "bulk" | "metered" | "drained" as name:
            return [f"{name} {run.id}"]
        case "debounced":  # By the arguments that it has in the end, so those of a call that was lost are missed.
            return [f"version {run.arguments.strip('[]{},')}"]
        case "appointment":
            return [f"appointment {run.arguments.strip('[]{}, ')}"]
        case "batched":
            return json.loads(run.arguments)[0]
        case "awaiting":
            return [f"left {run.id}", f"right {run.id}"]
        case "parent":
            return [f"letter from {run.id}"]
        case "outside_call":
            return [f"call {run.id}"]
        case "sweep":
            return [f"visit {pk} by {run.id}" for pk in members] + [
                f"digest {pk} of {minute(run.slot)}" for pk in members
            ]
        case "flow":
            stages = ["first", *(f"span {pk}" for pk in sorted(members)[::SPAN]), "leaf"]
            return [*(f"{stage} of {run.id}" for stage in stages), f"last of {run.id}, after {len(members)}"]
        case "bait":
            return ["bait", f"bait, attempt {run.last_attempt}"]
    return []
