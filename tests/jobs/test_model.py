"""Random histories, played on the real ledger and on reference.py, which must agree after every step.

To cover something new, give the reference a method, and this machine a rule that calls both.
"""

import sys
from collections import Counter, defaultdict
from dataclasses import asdict
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from hypothesis.stateful import run_state_machine_as_test as explore

from teei.jobs import job, operations, schedules
from teei.jobs.errors import Fenced, Refused
from teei.jobs.models import Attempt, Cursor, Run, RunSummary, Ticket
from tests.club.models import Note
from tests.jobs import reference
from tests.support import driver
from tests.support.engine import SimulatedBeat, at, clock_at

#: No delay, backoff or lease runs out by itself.
AGES = 100_000
SEATS = {"pair": 2}

PATIENT = reference.Job("model.patient", "north", attempts=2, backoff=AGES)
SEATED = reference.Job("model.seated", "south", attempts=3, lane="pair")
CAREFUL = reference.Job("model.careful", "north", attempts=2, lane="pair", at_most_once=True)
PERIODIC = {
    "every slot": reference.Job("model.every_slot", "south", attempts=2, backoff=AGES, catch_up="all"),
    "latest slot": reference.Job("model.latest_slot", "north", attempts=2, jitter=30),
}
#: The owner comes this long after each slot, when any jitter has passed.
LATER = timedelta(seconds=30)
ENDINGS = {
    "fail": ("failed", False),
    "succeed": ("succeeded", False),
    "give_up": ("failed", True),
    "be_lost": ("lost", False),
}


def declare(described):
    def does_nothing(run):
        pass

    options = {option: value for option, value in asdict(described).items() if value != ""}
    return job(lease=AGES, time_limit=2 * AGES, **options)(does_nothing)


TASKS = {described: declare(described) for described in (PATIENT, SEATED, CAREFUL, *PERIODIC.values())}

picks = st.sampled_from(range(12))
effect_keys = st.sampled_from("xy")
endings = st.sampled_from(list(ENDINGS))


def accepted(operation, *args, **kwargs):
    try:
        operation(*args, who="test", **kwargs)
    except Refused:
        return False
    return True


def choose(pick, likely, everything):
    """Three picks in four are of the likely, so that histories get somewhere. The latest come first."""
    among = likely if likely and pick % 4 < 3 else everything
    return among[-1 - pick % len(among)]


class History(RuleBasedStateMachine):
    def __init__(self, worker, seen):
        super().__init__()
        driver.forget_everything()
        worker.lose_messages()
        self.worker, self.seen = worker, seen
        self.model = reference.Ledger(SEATS)
        #: The real run's id for each of the model's runs, and the real attempt for each of its attempts.
        self.ids, self.attempts = {}, {}
        self.slot = at("2020-01-01 00:00")
        self.beat = SimulatedBeat()
        for name in PERIODIC:
            self.set_schedule(name, "UTC")
        self.subjects = {RunSummary.of_job(described.name): described.name for described in TASKS}
        self.subjects |= {RunSummary.of_cursor(cursor.pk): cursor.name for cursor in Cursor.objects.all()}

    def pick_attempt(self, pick):
        attempt = choose(pick, [attempt for attempt in self.attempts if attempt.is_current], list(self.attempts))
        return attempt, self.attempts[attempt]

    @initialize(under_way=st.sampled_from([2, 1]), paused=st.sampled_from([None, "north", None, "every slot"]))
    def begin_busy(self, under_way, paused):
        self.next_slot()
        for described in (PATIENT, SEATED, SEATED, CAREFUL):
            self.enqueue(described, None, False)
        for _ in range(under_way):
            self.claim(0)
        if paused:
            self.pause_or_resume(paused, "pause")
            self.claim_all_in_vain()

    @rule(
        described=st.sampled_from([PATIENT, SEATED, CAREFUL]),
        key=st.sampled_from([None, "a"]),
        delayed=st.sampled_from([False, False, True]),
    )
    def enqueue(self, described, key, delayed):
        handle = TASKS[described].using(key=key, run_after=AGES if delayed else None).enqueue()
        run = self.model.enqueue(described, key, delayed)
        assert handle.created == (run not in self.ids)
        assert self.ids.setdefault(run, handle.id) == handle.id

    @rule()
    def next_slot(self):
        self.slot += timedelta(minutes=1)
        self.tick()
        for name, described in PERIODIC.items():
            real = Run.objects.get(cursor__name=name, slot=self.slot).pk
            assert self.ids.setdefault(self.model.fire(name, described), real) == real

    def tick(self):
        self.beat.tick(self.slot + LATER)
        self.model.reap()

    @rule(name=st.sampled_from(list(PERIODIC)), zone=st.sampled_from(["UTC", "Asia/Tokyo"]))
    def set_schedule(self, name, zone):
        """Another zone is another timing with the same slots, so the model need not hear of it."""
        with clock_at(self.slot + LATER):
            schedules.set(name, TASKS[PERIODIC[name]], f"* * * * * {zone}")
        self.tick()

    @rule(name=st.sampled_from(list(PERIODIC)))
    def remove_and_set_again(self, name):
        self.tick()
        assert schedules.remove(name)
        self.model.remove(name)
        self.the_ledger_agrees()
        self.tick()
        self.set_schedule(name, "UTC")

    @rule()
    def send(self):
        driver.send_ready()
        self.only_ready_runs_are_sent()
        jobs_in = defaultdict(set)
        for run in self.model.live:
            jobs_in[self.model.state(run)[0]].add(run.job)
        assert not {described for described in jobs_in["ready"] - jobs_in["sent"] if not described.lane}

    @rule(pick=picks)
    def claim(self, pick):
        self.claim_run(choose(pick, [run for run in self.model.live if not self.model.refusal(run)], self.model.runs))

    @rule()
    def claim_all_in_vain(self):
        """Duplicate and stale messages arrive: one for each reason that there now is to refuse a claim."""
        refused = {reason: run for run in self.model.runs if (reason := self.model.refusal(run))}
        for run in refused.values():
            self.claim_run(run)

    def claim_run(self, run):
        self.only_ready_runs_are_sent()
        refusal = self.model.refusal(run)
        real = driver.start(self.ids[run], TASKS[run.job])
        assert (real is None) == bool(refusal), f"The claim should be {f'refused: {refusal}' if refusal else 'won'}"
        self.seen[f"claim: {refusal or 'won'}"] += 1
        if attempt := self.model.claim(run):
            self.attempts[attempt] = real

    @rule(pick=picks, key=effect_keys, how=endings)
    def whole_attempt(self, pick, key, how):
        self.claim(pick)
        self.take_effect(0, key)
        self.end(0, how)

    @rule(pick=picks, key=effect_keys)
    def take_effect(self, pick, key):
        attempt, real = self.pick_attempt(pick)
        try:
            with real.transaction(key) as is_new:
                if is_new:
                    Note.write(f"{real.run_id} {key}", real.number)
            result = "done" if is_new else "already done"
        except Fenced:
            result = "fenced"
        assert result == self.model.take_effect(attempt, key), "The effect"
        self.seen[f"effect: {result}"] += 1

    @rule(pick=picks, how=endings)
    def end(self, pick, how):
        attempt, real = self.pick_attempt(pick)
        stored = getattr(real, how)()
        assert stored == self.model.end(attempt, *ENDINGS[how]), "The ending"
        self.seen[f"ending: {how if stored else 'stale'}"] += 1

    @rule(pick=picks, reaped_at_once=st.booleans())
    def fall_silent(self, pick, reaped_at_once):
        attempt, real = self.pick_attempt(pick)
        real.let_lease_lapse()
        attempt.lapsed = True
        if reaped_at_once:
            driver.reap()
            self.model.reap()

    @rule(pick=picks)
    def renew(self, pick):
        attempt, real = self.pick_attempt(pick)
        assert real.renew() == self.model.renew(attempt), "The renewal"

    @rule(name=st.sampled_from([*PERIODIC, "north", "south"]), verb=st.sampled_from(["pause", "resume"]))
    def pause_or_resume(self, name, verb):
        scope = {"task": self.beat.row(name)} if name in PERIODIC else {"group": name}
        assert accepted(getattr(operations, verb), **scope) == getattr(self.model, verb)(name)

    @rule(pick=picks)
    def cancel(self, pick):
        run = choose(pick, self.model.live, self.model.runs)
        assert accepted(operations.cancel, self.ids[run]) == self.model.cancel(run)

    @rule(pick=picks)
    def retry(self, pick):
        self.retry_run(choose(pick, [run for run in self.model.runs if run.outcome or run.delayed], self.model.runs))

    def retry_run(self, run):
        self.seen[f"retry: {'ended' if run.outcome else self.model.state(run)[0]}"] += 1
        assert accepted(operations.retry, self.ids[run]) == self.model.retry(run)

    def only_ready_runs_are_sent(self):
        """Enqueues, retries and endings may send too."""
        sent = set(Ticket.objects.exclude(sent_at=None).values_list("pk", flat=True))
        for run in self.model.live:
            if self.ids[run] in sent and not run.sent:
                assert self.model.state(run) == ("ready", None), "It was sent"
            run.sent = self.ids[run] in sent

    @invariant()
    def the_ledger_agrees(self):
        self.only_ready_runs_are_sent()
        states, attempts, effects = driver.states(), defaultdict(list), defaultdict(list)
        for run_id, *attempt in Attempt.objects.order_by("fence").values_list("run_id", "number", "outcome"):
            attempts[run_id].append(tuple(attempt))
        for text, number in Note.objects.order_by("pk").values_list("text", "attempt"):
            run_id, key = text.split()
            effects[run_id].append((number, key))
        outcomes, skipped = {}, Counter()
        ours = Run.objects.filter(job__startswith="model.")
        for run_id, outcome, skip, slots, name in ours.values_list("pk", "outcome", "skip", "slots", "cursor__name"):
            if skip:
                skipped[name] += slots
            else:
                outcomes[run_id] = outcome

        assert (outcomes.keys(), skipped) == (set(self.ids.values()), self.model.skipped)
        for run, run_id in self.ids.items():
            state = None if run.outcome else self.model.state(run)
            real = (states.get(run_id), outcomes[run_id], attempts[run_id], effects[str(run_id)])
            assert real == (state, run.outcome, run.attempts, run.effects), run
            self.seen[f"run: {run.outcome or state[1] or state[0]}"] += 1

    @invariant()
    def each_attempt_in_a_lane_has_a_seat_of_its_own(self):
        for lane, seats in SEATS.items():
            seated = dict(Ticket.objects.filter(lane=lane).exclude(seat=None).values_list("pk", "seat"))
            assert seated.keys() == {self.ids[run] for run in self.model.seated(lane)}, "The seats"
            assert len(set(seated.values()) & set(range(1, seats + 1))) == len(seated)

    @invariant()
    def the_summaries_count_failures_in_a_row(self):
        failing = RunSummary.objects.filter(failures__gt=0).values_list("subject", "failures")
        assert {self.subjects[subject]: failures for subject, failures in failing} == +self.model.failures_in_a_row

    def teardown(self):
        if not sys.exc_info()[0]:
            self.everything_that_can_run_does()

    def everything_that_can_run_does(self):
        """With no pause, delay or silent attempt left, workers finish all that is live, whatever messages are about."""
        for name in sorted(self.model.paused):
            self.pause_or_resume(name, "resume")
        for attempt, real in self.attempts.items():
            real.let_lease_lapse()
            attempt.lapsed = True
        driver.reap()
        self.model.reap()
        self.the_ledger_agrees()
        for run in self.model.live:
            if run.delayed:
                self.retry_run(run)
                self.the_ledger_agrees()

        self.worker.run_due()
        while self.model.live:
            run = next(run for run in self.model.live if not self.model.refusal(run))
            self.model.end(self.model.claim(run), "succeeded")
        self.the_ledger_agrees()
        self.the_summaries_count_failures_in_a_row()


def play(worker, histories, series=0, phases=(Phase.generate, Phase.shrink)):
    """Returns how often each kind of thing happened."""
    seen = Counter()
    limits = settings(
        max_examples=histories,
        stateful_step_count=50,
        database=None,
        deadline=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    explore(seed(series)(lambda: History(worker, seen)), settings=limits)
    return seen


def test_the_ledger_does_what_the_reference_does(worker):
    expected = {
        "claim": ["won", "ended", "running", "delayed", "overlap", "lane full", "paused", "group paused"],
        "effect": ["done", "already done", "fenced"],
        "ending": [*ENDINGS, "stale"],
        "retry": ["ended", "delayed"],
        "run": ["ready", "sent", "succeeded", "failed", "uncertain", "cancelled"],
    }
    never = {f"{step}: {result}" for step, results in expected.items() for result in results}
    for series in range(10):  # What a seed draws changes with the code, so play on until each has happened.
        never -= play(worker, 20, series).keys()
        if not never:
            break
    assert not never, "The histories no longer reach these."


@pytest.mark.parametrize(("guard", "difference"), [("fence", "The effect"), ("seats", "The seats|lane full")])
def test_without_a_guard_the_ledger_and_the_reference_differ(worker, remove_guard, guard, difference):
    remove_guard(guard)
    with pytest.raises(AssertionError, match=difference):
        play(worker, histories=100, phases=[Phase.generate])
