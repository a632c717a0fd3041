"""Each of the suite's checks passes a sound history, and fails one that is spoilt in its own way."""

from datetime import timedelta
from uuid import uuid4

import pytest

from teei.jobs.models import Attempt, Cursor, Run
from tests.chaos import audit, workload
from tests.chaos.series import KINDS, series
from tests.support.engine import at

START = at("2026-03-02 14:00")


def second(number):
    return START + timedelta(seconds=number)


def ran(history, task, slot, label, *, until=None, **fields):
    run = Run(job=task.name, slot=second(slot), slots=1, outcome="succeeded", **fields)
    history.runs.append(run)
    history.attempts.append(Attempt(run=run, number=1, started_at=run.slot, ended_at=second(until or slot + 0.5)))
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
    return history


SPOILERS = [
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
]


@pytest.mark.parametrize(("check", "spoil"), SPOILERS)
def test_a_check_fails_when_it_should_and_no_other_does(history, check, spoil):
    assert not any(audit.violations(history).values())
    spoil(history)
    assert [name for name, found in audit.violations(history).items() if found] == [check]


def test_a_seed_decides_the_series_and_a_long_one_has_every_kind_of_fault():
    assert series(500, 1) == series(500, 1) != series(500, 2)
    assert {fault.kind for fault in series(500, 1)} == set(KINDS)
