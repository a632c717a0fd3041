"""A flow on a run's page: each line's place on one axis of time."""

from datetime import datetime
from typing import Any

from teei.jobs.reports.flows import Flow, Line, Progress, Stretch

#: In pixels: a line of one run or step, and each share of many children.
HEIGHT, BAND = 14, 3


def drawn(flow: Flow) -> dict[str, Any] | None:
    if not (stretches := [stretch for line in flow.lines for stretch in line.stretches]):
        return None
    start = min(stretch.due_at for stretch in stretches)
    whole = max((max(stretch.ended_at for stretch in stretches) - start).total_seconds(), 0.001)
    return {"start": start, "seconds": whole, "lines": [_line(line, start, whole) for line in flow.lines]}


def meter(progress: Progress | None) -> dict[str, Any] | None:
    if not progress:
        return None
    done, total = (amount and f"{amount:,.2f}".rstrip("0").removesuffix(".") for amount in progress[:2])
    share = min(1, progress.done / progress.total) if progress.total else None
    text = progress.text or ("" if total else "done")
    return {"amount": f"{done or 0} of {total}" if total else done or "0", "text": text, "share": share}


def _line(line: Line, start: datetime, whole: float) -> dict[str, Any]:
    is_banded = len(line.stretches) > 1
    started = [stretch.started_at for stretch in line.stretches if stretch.started_at]
    return {
        "line": line,
        "height": BAND * len(line.stretches) if is_banded else HEIGHT,
        "is_banded": is_banded,
        "bars": [{"y": BAND * place, **_bar(stretch, start, whole)} for place, stretch in enumerate(line.stretches)],
        "took": max(stretch.ended_at for stretch in line.stretches) - min(started) if started else None,
        "meter": meter(line.progress),
        "count": line.states.total(),
        "states": line.states.most_common(),
    }


def _bar(stretch: Stretch, start: datetime, whole: float) -> dict[str, Any]:
    began = stretch.started_at or stretch.ended_at
    lengths = {
        "due": stretch.due_at - start,
        "waited": began - stretch.due_at,
        "started": began - start,
        "ran": stretch.ended_at - began,
    }
    # A bar of no width would not be drawn.
    shares = {name: f"{max(0.0001, length.total_seconds() / whole):.2%}" for name, length in lengths.items()}
    return {"state": stretch.state, "has_started": bool(stretch.started_at), **shares}
