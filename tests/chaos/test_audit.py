"""Each of the suite's checks passes a sound history, and fails one that is spoilt in its own way."""

from datetime import timedelta
from uuid import uuid4

import pytest

from teei.jobs.models import Attempt, Cursor, Run
from tests.chaos import audit, harms, workload
from tests.chaos.series import KINDS, WORKERS, series
from tests.support.engine import at

START = at("2026-03-02 14:00")


def second(number):
    return START + timedelta(seconds=number)


def ran(history, task, slot, label, *, until=None, **fields):
    run = Run(job=task.name, slot=second(slot), slots=1, outcome="succeeded", **fields)
    history.runs.append(run)
    history.attempts.append(
        Attempt(run=run, number=1, fence=1, started_at=run.slot, ended_at=second(until or slot + 0.5))
    )
    effect = {"run": run.id, "attempt": 1, "label": label, "fenced": True, "committed_at": second(slot + 0.1)}
    history.effects.append(effect)


@pytest.fixture
def history():
    timing = {"anchor": START.isoformat(), "seconds": 1}
    cursor = Cursor(pk=1, name="latest", job=workload.latest.name, timing=timing, since=START)
    history = audit.Evidence(second(4.5), [cursor], [], [], [], [], set(), set(), set())
    for slot in (1, 4):
        ran(history, workload.latest, slot, f"latest {second(slot).timestamp()}", cursor_id=1)
    skipped = {"outcome": "skipped", "skip": "missed", "slot": second(2), "until": second(3), "slots": 2}
    history.runs.append(Run(job=cursor.job, cursor_id=1, **skipped))
    for fact in (1, 2):
        ran(history, workload.laned, 1, f"fact {fact}", arguments=f"[[{fact}],{{}}]")
    history.members.append(1)
    flow = Run(job=workload.flow.name, slot=START, outcome="succeeded")
    history.runs.append(flow)
    for number, label in enumerate(workload.owed(flow, history.members)):
        effect = {"run": flow.id, "attempt": 1, "label": label, "fenced": False, "committed_at": second(number)}
        history.effects.append(effect)
    return history


def metered(history, partitions, apart, lasts):
    for number, partition in enumerate(partitions):
        run_id, at = uuid4(), 1 + number * apart
        ran(history, workload.metered, at, f"metered {run_id}", until=at + lasts, id=run_id, partition=partition)


def debounced(history):
    for version in (1, 2):
        ran(history, workload.debounced, 1, f"version {version}", arguments=f"[[{version}],{{}}]")


SPOILERS = [
    ("no rate or partition exceeded", lambda history: metered(history, "abcde", 0.2, 0.15)),
    ("no rate or partition exceeded", lambda history: metered(history, "aaa", 0.2, 0.15)),
    ("no rate or partition exceeded", lambda history: metered(history, "aa", 2, 3)),
    ("no overlap", debounced),
    ("appointments kept", lambda history: history.appointments.add(1)),
    ("no flow out of order", lambda history: history.effects[-1].update(committed_at=second(1.5))),
    ("slots accounted for", lambda history: history.runs.pop(2)),
    ("slots accounted for", lambda history: history.runs.append(history.runs[2])),
    ("no run lost", lambda history: history.accepted.add(uuid4())),
    ("no run lost", lambda history: history.withdrawn.add(history.runs[3].id)),
    ("no run lost", lambda history: setattr(history.runs[0], "outcome", None)),
    ("no effect doubled", lambda history: history.effects.append(history.effects[0])),
    ("no effect lost", lambda history: history.effects.pop()),
    ("no stale effect", lambda history: history.effects[0].update(committed_at=second(1.6))),
    ("no overlap", lambda history: setattr(history.attempts[0], "ended_at", second(4.1))),
    ("no lane exceeded", lambda history: ran(history, workload.laned, 1, "fact 3", arguments="[[3],{}]")),
    ("no healthy attempt lost", lambda history: setattr(history.attempts[0], "outcome", "lost")),
]


@pytest.mark.parametrize(("check", "spoil"), SPOILERS)
def test_a_check_fails_when_it_should_and_no_other_does(history, check, spoil):
    assert not any(audit.violations(history).values())
    spoil(history)
    assert [name for name, found in audit.violations(history).items() if found] == [check]


def harm(how, began, ended=None, victim="w", pid=None):
    return harms.Harm(how, victim, pid, second(began), second(ended) if ended else harms.NEVER)


def outage(began, ended):
    return harm(harms.OUTAGE, began, ended, victim=None)


NEW, OLD = harms.Process(7), harms.Process(7, is_old=True)

#: What befell an attempt that process 7 of worker w had from second 100 until it was lost at 130, and the verdict.
LOSSES = {
    "its worker was killed": (NEW, [harm(harms.KILLED, 129)], True),
    "its worker was killed only afterwards": (NEW, [harm(harms.KILLED, 131)], False),
    "another worker was killed": (NEW, [harm(harms.KILLED, 129, victim="other")], False),
    "its process was killed": (NEW, [harm(harms.KILLED, 129, pid=7)], True),
    "another child was killed": (NEW, [harm(harms.KILLED, 129, pid=8)], False),
    "a child was killed as it claimed": (None, [harm(harms.KILLED, 100, pid=8)], True),
    "a child was killed long before the claim": (None, [harm(harms.KILLED, 50, pid=8)], False),
    "it was frozen for a lease": (NEW, [harm(harms.FROZEN, 120, 136)], True),
    "it was frozen for a moment": (NEW, [harm(harms.FROZEN, 128, 132)], False),
    "it was frozen, and its session was gone": (NEW, [harm(harms.FROZEN, 128, 132), outage(126, 128)], True),
    "it had long been thawed": (NEW, [harm(harms.FROZEN, 105, 120)], False),
    "it alone was cut off for a lease": (NEW, [harm(harms.CUT_OFF, 120, 136)], True),
    "it alone was cut off for a moment": (NEW, [harm(harms.CUT_OFF, 126, 128)], False),
    "it could have connected again": (NEW, [harm(harms.DISCONNECTED, 120, 121)], False),
    "the database was away": (NEW, [outage(115, 129)], False),
    "the answer to its claim was lost": (None, [outage(100, 105)], False),
    "release 1 met an outage": (OLD, [outage(115, 129)], True),
    "release 1 met nothing": (OLD, [], False),
}


@pytest.mark.parametrize(("process", "befell", "is_right"), LOSSES.values(), ids=LOSSES)
def test_an_attempt_may_be_lost_only_if_its_process_was_dead_or_alone_unable_to_renew(process, befell, is_right):
    lost = Attempt(run_id=uuid4(), fence=1, worker="w", started_at=second(100), ended_at=second(130), outcome="lost")
    history = audit.Evidence(START, [], [], [lost], [], [], set(), set(), set(), befell, {(lost.run_id, 1): process})
    assert (not list(audit.no_healthy_attempt_lost(history))) == is_right


def test_a_long_series_keeps_its_pace_and_deploys_the_beats_after_the_workers():
    faults = series(1000, 1, deploys=True)
    assert 2 < sum(fault.after for fault in faults) / len(faults) < 2.6
    steps = [fault.kind for fault in faults if fault.kind not in KINDS]
    assert steps[: len(WORKERS) + 2] == [*["upgrade_worker"] * len(WORKERS), "upgrade_beats", "roll_back_worker"]


def test_a_seed_decides_the_series_and_a_long_one_has_every_kind_of_fault():
    assert series(500, 1) == series(500, 1) != series(500, 2)
    assert {fault.kind for fault in series(1000, 1)} == set(KINDS)
