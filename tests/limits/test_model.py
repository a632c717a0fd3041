"""Random calls, starts, endings and lapses of time in one lane, beside what its limits say in plain Python."""

import json
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from teei.jobs.models import Run, Ticket
from tests.limits.helpers import let_pass
from tests.limits.tasks import pull, push
from tests.support import driver

HOUR = 3600
LANES = [
    {"seats": 3, "rate": "5/h", "seats_each": 1, "rate_each": "2/h"},
    {"seats": 2, "seats_each": 1},
    {"rate": "4/h", "seats_each": 2},
    {"rate_each": "2/h"},
    {"seats_each": 1},
]


@dataclass(eq=False)
class Live:
    id: object
    task: object
    partition: str | None
    priority: int
    debounce: str | None
    text: str
    attempt: object = None
    has_started: bool = False


@dataclass
class History:
    limits: dict
    dice: random.Random
    seen: Counter
    runs: list = field(default_factory=list)
    starts: list = field(default_factory=list)
    now: int = 0

    def obstacle(self, run):
        running = [each for each in self.runs if each.attempt]
        lately = [partition for at, partition in self.starts if at > self.now - HOUR]
        counts = {"seats": len(running), "rate": 0 if run.has_started else len(lately)}
        if run.partition:
            counts["seats_each"] = sum(each.partition == run.partition for each in running)
            counts["rate_each"] = 0 if run.has_started else lately.count(run.partition)
        if run.debounce and not run.has_started and self.with_key(run.task, run.debounce, has_started=True):
            return "debounce"
        limits = {name: int(str(limit).partition("/")[0]) for name, limit in self.limits.items()}
        return next((name for name, count in counts.items() if count >= limits.get(name, 1000)), None)

    def with_key(self, task, key, has_started):
        return next((r for r in self.runs if (r.task, r.debounce, r.has_started) == (task, key, has_started)), None)

    def enqueue(self):
        pick, text = self.dice.choice, str(self.dice.random())
        task, partition, priority = pick([push, pull]), pick([None, *"aaabbc"]), pick([0, 0, 0, 1])
        debounce = pick([None, None, "page"])
        handle = task.using(partition=partition, priority=priority, debounce=debounce).enqueue(text)
        if waiting := debounce and self.with_key(task, debounce, has_started=False):
            assert handle.id == waiting.id, "The debounce"
            waiting.text = text
            self.seen["debounced"] += 1
        else:
            self.runs.append(Live(handle.id, task, partition, priority, debounce, text))

    def claim(self, run):
        """A stray message may do so at any time."""
        obstacle = self.obstacle(run)
        self.seen[obstacle] += 1
        run.attempt = driver.start(run.id, run.task)
        assert bool(run.attempt) == (not obstacle), f"The claim, with {obstacle}"
        if run.attempt and not run.has_started:
            run.has_started = True
            self.starts.append((self.now, run.partition))
            assert json.loads(Run.objects.get(pk=run.id).arguments)[0] == [run.text], "The arguments"

    def claim_any(self):
        if waiting := [run for run in self.runs if not run.attempt]:
            self.claim(self.dice.choice(waiting))

    def send_and_claim(self):
        """Admission sends only what may start, in a partition's order, and leaves nothing that could."""
        while driver.send_ready():
            sent = set(Ticket.objects.exclude(sent_at=None).values_list("pk", flat=True))
            for run in [run for run in self.runs if run.id in sent]:
                assert not self.obstacle(run), "What was sent"
                if run.partition and self.limits.get("seats_each") == 1 and not run.has_started:
                    line = [r for r in self.runs if r.partition == run.partition and not r.has_started]
                    line = [each for each in line if self.obstacle(each) != "debounce"]
                    assert run is max(line, key=lambda each: each.priority), "The order"
                self.claim(run)
        assert all(run.attempt or self.obstacle(run) for run in self.runs), "What was left"

    def end(self):
        if running := [run for run in self.runs if run.attempt]:
            run = self.dice.choice(running)
            if self.dice.random() < 0.3 and run.attempt.number == 1:
                run.attempt = run.attempt.be_lost() and None
            else:
                run.attempt.succeed()
                self.runs.remove(run)

    def wait(self):
        let_pass(HOUR / 2)
        self.now += HOUR / 2


def play(worker, lane, settings, seeds):
    settings.JOBS_ARMED, seen = [], Counter()  # So that only a step sends.
    for seed in seeds:
        driver.forget_everything()
        lane(**(limits := LANES[seed % len(LANES)]))
        it = History(limits, random.Random(seed), seen)
        steps = [it.enqueue, it.claim_any, it.send_and_claim, it.end, it.wait]
        for step in it.dice.choices(steps, [6, 2, 3, 4, 1], k=80):
            step()
    return seen


def test_a_lane_does_what_its_limits_say(worker, lane, settings):
    seen = play(worker, lane, settings, range(10))
    assert seen.keys() == {None, "seats", "rate", "seats_each", "rate_each", "debounce", "debounced"}


@pytest.mark.parametrize(
    ("guard", "difference"),
    [
        ("spending a rate", "The claim|What was sent"),
        ("a partition's seats", "The claim"),
        ("order across jobs", "order"),
    ],
)
def test_without_a_guard_it_does_not(worker, lane, settings, remove_guard, guard, difference):
    remove_guard(guard)
    with pytest.raises(AssertionError, match=difference):
        play(worker, lane, settings, range(40))
