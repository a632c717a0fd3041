"""Random flows, taken through random turns, crashes and operations, beside reference.py."""

import json
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as explore

from teei.jobs import GiveUp, job, operations
from teei.jobs.delivery import stops
from teei.jobs.models import Run
from tests.club.models import Note
from tests.flows import reference
from tests.flows.reference import GATE, SLEEP, STEP, fan
from tests.jobs.test_model import AGES, accepted, choose, picks
from tests.support import driver

PLANS = [
    [STEP, fan([STEP], [STEP, SLEEP, STEP]), STEP],
    [fan([STEP, GATE, STEP], [STEP]), SLEEP, fan([STEP])],
    [STEP, fan([fan([GATE, STEP], [STEP], on_error="continue"), STEP], [STEP]), STEP],
]
world = {}


@job(attempts=1000, backoff=0, lease=AGES, time_limit=2 * AGES)
def act_out(run, plan, path):
    def crash_if_at(place):
        assert place != world["crash_at"], "A crash."

    def step(place):
        Note.write(f"{path} step {place}")
        crash_if_at(place)

    for place, (act, *terms) in enumerate(plan):
        if act == "step":
            run.step(place, step, place)
        elif act == "sleep":
            run.sleep(place, AGES)
        elif act == "gate" and not world["model"].gate_is_open:
            raise GiveUp("The gate is shut.")
        elif act == "fan":
            handles = [run.start(act_out, each, f"{path}/{place}.{n}") for n, each in enumerate(terms[0])]
            crash_if_at(place)
            run.wait(handles, on_error=terms[1])


class History(RuleBasedStateMachine):
    def __init__(self, worker, seen):
        super().__init__()
        driver.forget_everything()
        worker.lose_messages()
        self.worker, self.seen, self.ids, self.held = worker, seen, {}, {}
        self.model = world["model"] = reference.Flows()

    def due(self):
        return [run for run in self.model.runs if not (run.outcome or run.held_by or run.is_stopped)]

    @initialize(plan=st.sampled_from(PLANS))
    def begin(self, plan):
        self.enqueue(plan)
        self.turns([(0, None)])

    @precondition(lambda self: len(self.model.tops) < 2)
    @rule(plan=st.sampled_from(PLANS))
    def enqueue(self, plan):
        run = self.model.enqueue(plan)
        self.ids[run.path] = act_out.enqueue(plan, run.path).id

    @rule(turns=st.lists(st.tuples(picks, st.sampled_from([None, None, None, 0, 1, 2])), min_size=2, max_size=5))
    def turns(self, turns):
        for pick, crash_at in turns:
            if due := self.due():
                run, world["crash_at"] = choose(pick, due, due), crash_at
                assert driver.attempt(self.ids[run.path], act_out), "The claim"
                self.model.turn(run, crash_at)
                self.the_ledger_agrees()

    @rule()
    def duplicate_messages(self):
        for run in self.model.runs:
            if run.outcome or run.held_by:
                assert not driver.start(self.ids[run.path], act_out), "A duplicate"

    @precondition(due)
    @rule(pick=picks)
    def claim_and_hang(self, pick):
        run = choose(pick, self.due(), self.due())
        run.held_by, self.held[run] = "running", driver.start(self.ids[run.path], act_out)

    @precondition(lambda self: self.held)
    @rule()
    def lose(self):
        run, attempt = self.held.popitem()
        if attempt.be_lost():
            self.model.lose(run)
            stops.carry_out()  # As the owner does.

    @rule()
    def let_sleeps_pass(self):
        driver.sql("UPDATE teei_jobs_flowstep SET ended_at = now() WHERE ended_at > now()")
        driver.sql("UPDATE teei_jobs_ticket SET due_at = now() WHERE waiting = 'sleep' AND due_at > now()")
        self.model.let_sleeps_pass()

    @rule(pick=picks, verb=st.sampled_from(["stop", "cancel"]))
    def end(self, pick, verb):
        run = choose(pick, [run for run in reversed(self.model.runs) if not run.outcome], self.model.runs)
        assert accepted(getattr(operations, verb), self.ids[run.path]) == getattr(self.model, verb)(run), verb
        self.seen[f"{verb}: {'a top' if run in self.model.tops else 'a child'}"] += 1

    @rule(pick=picks, mended=st.booleans())
    def retry(self, pick, mended):
        run = choose(pick, [run for run in self.model.tops if run.outcome], self.model.tops)
        self.seen[f"retry: {run.outcome or 'live'}"] += 1
        self.model.gate_is_open |= mended
        assert accepted(operations.retry, self.ids[run.path]) == self.model.retry(run), "The retry"

    @invariant()
    def the_ledger_agrees(self):
        stored = list(Run.objects.filter(job=act_out.name).values_list("arguments", "pk", "outcome"))
        real = {json.loads(arguments)[0][1]: (pk, outcome) for arguments, pk, outcome in stored}
        assert (len(stored), real.keys()) == (len(real), {run.path for run in self.model.runs}), "The children"
        assert Note.texts() == self.model.effects, "The effects"
        states = driver.states()
        for run in self.model.runs:
            self.ids[run.path], outcome = real[run.path]
            state, obstacle = states.get(self.ids[run.path], (None, None))
            assert outcome == run.outcome, f"The outcome of {run}"
            if not run.is_stopped:
                assert ("running" if state == "running" else obstacle) == run.held_by, f"The wait of {run}"
            self.seen[f"run: {run.outcome or ('stopping' if run.is_stopped else run.held_by)}"] += 1

    def teardown(self):
        if not sys.exc_info()[0]:
            self.every_flow_can_still_succeed()

    def every_flow_can_still_succeed(self):
        """And then each of its steps has been done once."""
        self.model.gate_is_open, world["crash_at"] = True, None
        while self.held:
            self.lose()
        for _ in range(12):
            self.let_sleeps_pass()
            self.worker.run_due()
            for top in self.model.tops:
                if Run.objects.get(pk=self.ids[top.path]).outcome not in (None, "succeeded"):
                    operations.retry(self.ids[top.path], who="test")
        assert set(Run.objects.filter(job=act_out.name).values_list("outcome", flat=True)) == {"succeeded"}
        assert sorted(Note.texts()) == sorted(each for top in self.model.tops for each in steps(top.plan, top.path))


def steps(plan, path):
    for place, (act, *terms) in enumerate(plan):
        if act == "step":
            yield f"{path} step {place}"
        for number, child in enumerate(terms[0] if terms else ()):
            yield from steps(child, f"{path}/{place}.{number}")


def play(worker, histories, series=0, phases=(Phase.generate, Phase.shrink)):
    seen = Counter()
    limits = settings(
        max_examples=histories,
        stateful_step_count=20,
        database=None,
        deadline=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    explore(seed(series)(lambda: History(worker, seen)), settings=limits)
    return seen


def test_flows_do_what_the_reference_does(worker):
    expected = {
        "run": ["children", "sleep", "running", "stopping", "succeeded", "degraded", "failed", "cancelled"],
        "stop": ["a top", "a child"],
        "cancel": ["a top", "a child"],
        "retry": ["live", "failed", "cancelled"],
    }
    never = {f"{step}: {result}" for step, results in expected.items() for result in results}
    for series in range(10):
        never -= play(worker, 15, series).keys()
        if not never:
            break
    assert not never, "The histories no longer reach these."


@pytest.mark.parametrize(
    ("guard", "difference"),
    [
        ("stored children", "The children|The wait|The outcome"),
        ("telling the parent", "The wait"),
        ("reaching children", "outcome"),
    ],
)
def test_without_a_guard_the_ledger_and_the_reference_differ(worker, remove_guard, monkeypatch, guard, difference):
    monkeypatch.delattr(History, "teardown")  # An unguarded flow may never end.
    remove_guard(guard)
    with pytest.raises(AssertionError, match=difference):
        play(worker, histories=100, phases=[Phase.generate])
