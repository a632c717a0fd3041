"""The geometry of a job's plots. Positions are percentages, so a plot fits any width and its text keeps its size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median
from typing import Any

from teei.health.templatetags.teei_health import duration

TIME_TICKS = (0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 21_600, 86_400, 864_000)
MOST_TICKS = 6

Reading = tuple[Any, float | None]


@dataclass(frozen=True)
class Level:
    y: str
    text: str


@dataclass(frozen=True)
class Point:
    x: str
    y: str
    text: str
    run: Any


@dataclass(frozen=True)
class Plot:
    title: str
    summary: str
    ticks: list[Level]
    points: list[Point]
    limit: Level | None = None

    @property
    def first(self) -> datetime:
        return self.points[0].run.slot

    @property
    def last(self) -> datetime:
        return self.points[-1].run.slot


def times(title: str, readings: Sequence[Reading], limit: float | None, limit_name: str) -> Plot | None:
    """On a log scale, since a job that takes 50 ms often has a limit of 15 minutes."""
    if not (values := [value for _, value in readings if value is not None]):
        return None
    extent = [*values, limit] if limit else values
    low = max((tick for tick in TIME_TICKS if tick < min(extent)), default=TIME_TICKS[0])
    high = max(max(extent), low) * 2

    def height(value: float) -> float:
        return math.log(max(value, low) / low) / math.log(high / low)

    ticks = [tick for tick in TIME_TICKS if low <= tick <= high]
    summary = f"Median {duration(median(values))}, longest {duration(max(values))}"
    if limit:
        over = sum(value >= limit for value in values)
        share = f"{max(values) / limit:.0%}" if max(values) >= limit / 100 else "under 1%"
        summary += f": {over} reached the {limit_name}" if over else f": {share} of the {limit_name}"
    return Plot(
        title,
        f"{summary}. Log scale.",
        [Level(_y(height(tick)), duration(tick)) for tick in ticks[:: math.ceil(len(ticks) / MOST_TICKS)]],
        _points(readings, height, duration),
        Level(_y(height(limit)), f"{limit_name} {duration(limit)}") if limit else None,
    )


def backlog(readings: Sequence[Reading]) -> Plot | None:
    if not (values := [value for _, value in readings if value is not None]):
        return None
    unit = 10 ** math.floor(math.log10(max(*values, 1)))
    high = math.ceil(max(*values, 1) / unit / 2) * unit * 2
    return Plot(
        "Backlog",
        f"Rows that each run's sweeps left over: {values[0]:,} at first, {values[-1]:,} at the latest.",
        [Level(_y(tick / high), f"{tick:,}") for tick in (0, high // 2, high)],
        _points(readings, lambda value: value / high, "{:,} left over".format),
    )


def _points(readings: Sequence[Reading], height: Callable[[float], float], words: Callable[..., str]) -> list[Point]:
    return [
        Point(f"{(place + 0.5) / len(readings):.2%}", _y(height(value)), words(value), run)
        for place, (run, value) in enumerate(readings)
        if value is not None
    ]


def _y(height: float) -> str:
    return f"{1 - height:.2%}"
