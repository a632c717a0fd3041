"""The geometry of the overview's plots: runs a minute above, and waiting time below, one bar for each step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.utils import timezone

from teei.health.admin.plots import TIME_TICKS, Level
from teei.health.templatetags.teei_health import duration
from teei.jobs.reports import traffic
from teei.jobs.reports.snapshot.facts import Snapshot
from teei.jobs.reports.traffic import Period, Step

MINUTE = timedelta(minutes=1)
#: For each period: its title, what a bar stands for, and the minutes between the times on its axis.
LOOKS = {traffic.HOUR: ("Last hour", "minute", 15), traffic.DAY: ("Last day", "half hour", 360)}
#: A drawing is 100 high, and each step is 10 wide. A bar of anything at all is at least `LEAST` high.
PITCH, LEAST = 10, 2


@dataclass(frozen=True)
class Panel:
    ticks: list[Level]
    #: By their class, from the back to the front.
    paths: dict[str, str]


@dataclass(frozen=True)
class Chart:
    title: str
    bar: str
    estimated: bool
    summary: str
    runs: Panel
    waits: Panel
    #: Where each step begins, and its figures in words.
    steps: list[tuple[int, str]]
    times: list[tuple[str, str]]

    @property
    def totals(self) -> list[str]:
        """The summary, in parts that are each kept on one line."""
        return self.summary.split("; ")

    @property
    def width(self) -> int:
        return len(self.steps) * PITCH


def context(facts: Snapshot) -> dict[str, Any]:
    periods = traffic.lately(facts.now)
    return {
        "charts": [chart(period) for period in periods],
        "estimated": any(period.estimated for period in periods),
        "waiting": sum(queue.waiting for queue in facts.queues.values()),
    }


def chart(period: Period) -> Chart:
    title, bar, every = LOOKS[period.length]
    steps, minutes = period.steps, period.step // MINUTE
    clocks = [timezone.localtime(step.start) for step in steps]
    labels = [f"{clock:%H:%M}" for clock in clocks]
    labels[-1] += ", so far"
    return Chart(
        title,
        bar,
        period.estimated,
        _words(steps, period.estimated),
        _runs(steps, minutes),
        _waits(steps),
        [(at * PITCH, f"From {labels[at]}: {_words([step], period.estimated)}") for at, step in enumerate(steps)],
        [
            (f"{at / len(steps):.2%}", f"{clock:%H:%M}")
            for at, clock in enumerate(clocks)
            if (clock.hour * 60 + clock.minute) % every < minutes
        ],
    )


def _runs(steps: Sequence[Step], minutes: int) -> Panel:
    """The last step is not scaled up to a whole one: ten runs in its first second are not 600 a minute."""
    most = max(step.started for step in steps) / minutes or 2
    unit = 10 ** math.floor(math.log10(most))
    top = next(unit * times for times in (2, 4, 6, 8, 10) if unit * times >= most)

    def height(count: float) -> float:
        return count / minutes / top

    return Panel(
        [Level(f"{1 - share:.0%}", f"{top * share:,.10g}") for share in (0, 0.5, 1)],
        {
            "started": _bars([step.started or None for step in steps], height),
            "failed": _bars([step.failed or None for step in steps], height),
        },
    )


def _waits(steps: Sequence[Step]) -> Panel:
    """On a log scale, so that one wait of an hour does not hide a change from 50 ms to 5 s."""
    longest = max(step.longest_wait or 0 for step in steps)
    low = TIME_TICKS[1]
    top = next((tick for tick in TIME_TICKS if tick >= max(longest, 1)), longest)

    def height(wait: float) -> float:
        return math.log(max(wait, low) / low) / math.log(top / low)

    middle = min(TIME_TICKS, key=lambda tick: abs(height(tick) - 0.5))
    return Panel(
        [Level(f"{1 - height(tick):.2%}", duration(tick)) for tick in (low, middle, top)],
        {
            "longest": _bars([step.longest_wait for step in steps], height),
            "mean": _bars([step.mean_wait for step in steps], height),
        },
    )


def _bars(values: Sequence[float | None], height: Callable[[float], float]) -> str:
    return "".join(
        f"M{at * PITCH + 1} 100h{PITCH - 2}v-{max(100 * height(value), LEAST):.1f}h-{PITCH - 2}z"
        for at, value in enumerate(values)
        if value is not None
    )


def _words(steps: Sequence[Step], estimated: bool) -> str:
    def count(number: int) -> str:
        return f"about {round(number, 2 - len(str(number))):,}" if estimated else f"{number:,}"

    started, failed = sum(step.started for step in steps), sum(step.failed for step in steps)
    if not started:
        return "none found" if estimated else "no run started"
    words = f"{count(started)} started" + f", {count(failed)} failed" * bool(failed)
    if waits := sum(step.waits for step in steps):
        mean, longest = sum(step.waited for step in steps) / waits, max(step.longest_wait or 0 for step in steps)
        words += f"; mean wait {duration(mean)}, longest {'seen ' * estimated}{duration(longest)}"
    return words
