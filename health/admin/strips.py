"""The strip of a job's latest slots. Each state has a shape of its own, so that colour only repeats it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from teei.health.templatetags.teei_health import label

LENGTH = 60
#: A slot is this wide and 20 high, gap included.
PITCH = 5

SHAPES = {
    "succeeded": "m0 12h4v8h-4z",
    "degraded": "m0 20l2-16l2 16z",
    "failed": "h4v20h-4z",
    "undispatched": "h4v8h-4zm0 12h4v8h-4z",
    "uncertain": "h4v13h-4zm0 16h4v4h-4z",
    "skipped": "m0 18h4v2h-4z",
    "cancelled": "m0 9h4v2h-4z",
    "sent": "m0 13h4v2h-4zm0 5h4v2h-4z",
    "running": "h4v20h-4zm1 1v18h2v-18z",
    "retrying": "m0 4h4v16h-4zm1 1v7h2v-7z",
    "waiting": "m0 12h4v8h-4zm1 1v6h2v-6z",
}


@dataclass(frozen=True)
class Mark:
    state: str
    path: str
    #: Only in the large strip, where each slot is a link.
    run: Any = None
    x: str = ""


@dataclass(frozen=True)
class Strip:
    marks: list[Mark]
    summary: str


def compact(states: Sequence[str]) -> Strip:
    """One path for each state: a page has fifty of these."""
    states = states[-LENGTH:]
    paths: dict[str, str] = defaultdict(str)
    for place, state in enumerate(states, LENGTH - len(states)):
        paths[state] += _path(place, state)
    return Strip([Mark(state, path) for state, path in paths.items()], _summary(states))


def linked(runs: Sequence[Any]) -> Strip:
    slots = [run for run in runs for _ in range(min(run.slots, LENGTH))][-LENGTH:]
    places = enumerate(slots, LENGTH - len(slots))
    marks = [Mark(run.state, _path(place, run.state), run, str(place * PITCH)) for place, run in places]
    return Strip(marks, _summary([run.state for run in slots]))


def legend(states: Iterable[str]) -> list[Mark]:
    seen = set(states)
    return [Mark(state, _path(0, state)) for state in SHAPES if state in seen]


def _path(place: int, state: str) -> str:
    return f"M{place * PITCH} 0{SHAPES.get(state, '')}"  # A later release may store an outcome that has no shape here.


def _summary(states: Sequence[str]) -> str:
    if not states:
        return "No history"
    counts = ", ".join(f"{count} {label(state).lower()}" for state, count in Counter(states).most_common())
    return f"Last {len(states)}: {counts}. Latest: {label(states[-1]).lower()}."
