"""What `assert_once` says when it fails."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

from teei.jobs.testing import guards
from teei.jobs.testing.scenarios import Scenario
from teei.jobs.text import summary

MOST_LINES = 40
MOST_LISTED = 6

EACH_TURN = (
    "A flow starts again from its top after each wait, and repeats whatever is not in a run.step, a run.call or a "
    "child."
)


@dataclass
class Trial:
    """A scenario that has been played."""

    scenario: Scenario
    expected: Any
    counted: Any
    error: Exception | None = None
    #: Anything else that would explain a wrong count.
    remarks: tuple[str, ...] = ()

    @property
    def excess(self) -> float:
        return _size(self.counted) - _size(self.expected)

    @property
    def is_right(self) -> bool:
        allowed = self.counted == self.expected or (self.scenario.may_lose and self.excess < 0)
        return allowed and not self.error

    @property
    def fault(self) -> str:
        if self.error:
            return "failed"
        return "doubled an effect" if self.excess > 0 else "lost an effect" if self.excess < 0 else "went wrong"

    @property
    def found(self) -> str:
        return f"it raised {summary(self.error)}" if self.error else f"counted {self.counted!r}"

    @property
    def line(self) -> str:
        return f"{self.scenario.title}: {self.found}"


def of_failure(job: str, trials: list[Trial]) -> str:
    first, *others = [trial for trial in trials if not trial.is_right]
    scenario = first.scenario
    advice = [] if first.error else [scenario.if_lost if first.excess < 0 else scenario.if_doubled]
    if scenario.has_waited and first.excess > 0 and first is trials[0] and not first.error:
        advice.insert(0, EACH_TURN)
    lines = [
        f"{job} {first.fault} in this scenario: {scenario.title}.",
        f"Expected {first.expected!r}, but {first.found}.",
        "",
        *_story(scenario),
        *_paragraphs([*first.remarks, *(scenario.leaks[:1] or advice)]),
    ]
    if others:
        lines += ["", f"{len(others)} more of the {len(trials)} scenarios went wrong:"]
        lines += [f"  {trial.line}" for trial in others[:MOST_LISTED]] + ["  ..."] * (len(others) > MOST_LISTED)
    return "\n".join(lines)


def of_leak(job: str, scenario: Scenario) -> str:
    return "\n".join([f"{job} can double an effect that `count` does not see.", *_paragraphs(scenario.leaks[:1])])


def of_idle_control(job: str, trials: list[Trial]) -> str:
    lines = [f"This test of {job} proves nothing: it passes with the guards off as well.", ""]
    lines += [f"  {trial.line}" for trial in trials]
    return "\n".join(
        lines
        + _paragraphs(
            [
                f"The guards were off: {guards.DESCRIPTION}.",
                "Either `count` cannot see a double (a flag that is set twice looks the same: count rows, mail or "
                "enqueued runs), or the job relies on something that cannot be switched off from outside, such as "
                "a unique constraint. In that case pass control= a copy of the job without it, or control=False.",
            ]
        )
    )


def _size(counted: Any) -> float:
    """A number, a collection, or a collection of numbers, as a quantity of effects."""
    if isinstance(counted, Number):
        return float(counted)  # type: ignore[arg-type]
    if isinstance(counted, Mapping):
        return sum(map(_size, counted.values()))
    return sum(map(_size, counted)) if isinstance(counted, list | tuple | set | frozenset) else 1


def _story(scenario: Scenario) -> list[str]:
    story = scenario.story
    if len(story) > MOST_LINES:
        crash = next((index for index, line in enumerate(story) if line.endswith("CRASHES")), 0)
        start = max(0, crash - MOST_LINES // 2)
        story = ["..."] * bool(start) + story[start : start + MOST_LINES] + ["..."]
    return [f"  {line}" for line in story] or ["  It touched no table of yours."]


def _paragraphs(texts: list[str]) -> list[str]:
    return [line for text in texts for line in ("", textwrap.fill(text, 100, break_long_words=False))]
