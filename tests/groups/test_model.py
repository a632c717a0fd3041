"""Random backlogs, bad runs, cancels, takeovers and pauses, beside what must come of them in plain Python."""

import random
from collections import Counter

import pytest

from teei.jobs import operations
from teei.jobs.models import Attempt, Run, Ticket
from tests.club.models import Note
from tests.groups.tasks import batched, drained, extras
from tests.limits.test_debounce import elsewhere
from tests.support import driver


class History:
    """However its runs are grouped, each ends as it would have alone."""

    def __init__(self, worker, dice, seen):
        self.worker, self.dice, self.seen = worker, dice, seen
        self.handles, self.cancelled, self.is_paused = {}, set(), False

    def enqueue(self):
        task, priority = self.dice.choice([drained, batched]), self.dice.choice([0, 0, 1])
        for _ in range(self.dice.randint(1, 8)):
            text = f"{self.dice.choice(['bad', *['good'] * 5])} {len(self.handles)}"
            self.handles[text] = task.using(priority=priority).enqueue(text)

    def toggle_the_pause(self):
        (operations.resume if self.is_paused else operations.pause)(group="default", who="test")
        self.is_paused = not self.is_paused

    def end_the_backoffs(self):
        Ticket.objects.filter(attempt=2).update(due_at=driver.LONG_AGO)

    def work(self):
        ended = self.worker.run_one_message()
        assert not (self.is_paused and ended), "The pause"
        assert not Ticket.objects.exclude(claimed_at=None), "What was left claimed"
        self.seen["groups"] += len(ended) > 1

    def meddle(self, run, given):
        """From elsewhere, with a run that shares the message and has not taken effect."""
        if self.dice.random() < 0.25:
            elsewhere(self._meddle, run.id, self.dice.random(), self.dice.choice(["cancel", "lose"])).result(30)

    def _meddle(self, running, pick, how):
        claimed = set(Ticket.objects.exclude(claimed_at=None).exclude(pk=running).values_list("pk", flat=True))
        done = set(Note.texts())
        if texts := [text for text, handle in self.handles.items() if handle.id in claimed and text not in done]:
            text = texts[int(pick * len(texts))]
            self.seen[how] += 1
            if how == "lose":
                driver.lose(self.handles[text].id)
            else:
                self.cancelled.add(text)
                self.handles[text].cancel()

    def check_the_end(self):
        if self.is_paused:
            self.toggle_the_pause()
        for _ in range(3):
            self.end_the_backoffs()
            self.worker.run_due()
        live = [text for text in self.handles if text not in self.cancelled]
        assert sorted(Note.texts()) == sorted(text for text in live if text.startswith("good")), "The effects"
        outcomes = dict(Run.objects.values_list("pk", "outcome"))
        charged = Counter(Attempt.objects.filter(outcome__in=["failed", "succeeded"]).values_list("run", flat=True))
        for text in live:
            run_id = self.handles[text].id
            assert (outcomes[run_id], charged[run_id]) == (("failed", 2) if "bad" in text else ("succeeded", 1)), text


def play(worker, seeds):
    seen = Counter()
    for seed in seeds:
        driver.forget_everything()
        it = History(worker, random.Random(seed), seen)
        extras[:] = [it.meddle]
        for step in it.dice.choices(
            [it.enqueue, it.work, it.toggle_the_pause, it.end_the_backoffs], [5, 8, 1, 1], k=25
        ):
            step()
        extras.clear()
        it.check_the_end()
    return seen


def test_grouped_runs_end_as_they_would_have_alone(worker, inside):
    seen = play(worker, range(6))
    assert min(seen[each] for each in ("groups", "cancel", "lose")) > 5, seen


def test_without_sparing_a_lost_group_they_do_not(worker, inside, remove_guard):
    remove_guard("sparing a group")
    with pytest.raises(AssertionError, match="bad"):
        play(worker, range(30))
