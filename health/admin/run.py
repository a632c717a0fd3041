"""A run's page: its flow and its attempts on timelines, its sweeps, its relatives, and what people did to it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from teei.health.admin import flow, flower
from teei.jobs import db
from teei.jobs.reports import AttemptOutcome, actions, detail, session
from teei.jobs.reports.live import LiveRun

LOG_SHOWN = 50


@dataclass
class Leg:
    """One line of the timeline: an attempt that ended, the one that is running, or the wait for the next."""

    id: int
    number: int
    state: str
    due_at: datetime
    started_at: datetime
    ended_at: datetime
    deadline: datetime | None = None
    worker: str = ""
    task_id: str = ""
    reason: str = ""
    traceback: str = ""
    bars: dict[str, str] | None = None

    @classmethod
    def of_attempt(cls, attempt: Any) -> "Leg":
        copied = ("due_at", "started_at", "ended_at", "deadline", "worker", "task_id", "reason", "traceback")
        state = "went on to wait" if attempt.outcome == AttemptOutcome.WAITING else attempt.outcome
        return cls(attempt.fence, attempt.number, state, **{name: getattr(attempt, name) for name in copied})

    @classmethod
    def of_live(cls, live: LiveRun, now: datetime) -> "Leg":
        started = live.claimed_at or now
        held = (live.deadline, live.worker, live.task_id) if live.running else ()
        return cls(live.fence, live.attempt, live.word, min(live.due_at or now, started), started, now, *held)

    @property
    def waited(self) -> float:
        return max(0, (self.started_at - self.due_at).total_seconds())

    @property
    def ran(self) -> float:
        return (self.ended_at - self.started_at).total_seconds()

    @property
    def limit(self) -> float | None:
        return round((self.deadline - self.started_at).total_seconds(), 2) if self.deadline else None

    @property
    def flower(self) -> str:
        return flower.task_url(self.task_id)


@session.one_instant()
def context(run_id: UUID) -> dict[str, Any] | None:
    now = db.now()
    if not (found := detail.of_run(run_id, now)):
        return None
    run, live = found.run, found.live
    legs = [Leg.of_attempt(attempt) for attempt in found.attempts]
    if live and not live.chose_to_wait and not (legs and legs[-1].id >= live.fence):
        legs.append(Leg.of_live(live, now))
    return {
        "title": f"Run of {run.name}",
        "now": now,
        "run": run,
        "live": live,
        "started_at": run.started_at or (live and live.started_at),
        "job_key": found.subject_key,
        "can_retry": found.can_retry,
        "task_id": live.task_id if live else legs[-1].task_id if legs else "",
        "flow": found.flow,
        "drawn": flow.drawn(found.flow),
        "meter": flow.meter(found.flow.progress),
        "childrens_meter": flow.meter(found.flow.childrens_progress),
        "is_child": found.is_child,
        "legs": legs,
        "earlier": found.earlier,
        "span": _lay_out(legs),
        "errors": [leg for leg in reversed(legs) if leg.traceback],
        "sweeps": [_progress(sweep, bad_rows, run.state == "running") for sweep, bad_rows in found.sweeps],
        "parents": [found.parent] if found.parent else [],
        "children": found.children,
        "child_count": found.child_count,
        "result": found.result,
        "log": actions.on_run(run_id, LOG_SHOWN),
    }


def _lay_out(legs: list[Leg]) -> dict[str, Any] | None:
    if not legs:
        return None
    start, end = min(min(leg.due_at, leg.started_at) for leg in legs), max(leg.ended_at for leg in legs)
    whole = max((end - start).total_seconds(), 0.001)
    for leg in legs:
        claimed = (leg.started_at - start).total_seconds()
        parts = {"due": claimed - leg.waited, "waited": leg.waited, "started": claimed, "ran": leg.ran}
        leg.bars = {name: f"{max(0, seconds) / whole:.2%}" for name, seconds in parts.items()}
    return {"start": start, "seconds": whole}


def _progress(sweep: Any, bad_rows: list[Any], running: bool) -> dict[str, Any]:
    # What is left is counted only when a sweep stops. Before that, a bar would look full.
    sized = sweep.finished or (sweep.left_over > 0 and not running)
    counts = [
        ("succeeded", "done", sweep.done),
        ("sent", "already done", sweep.already_done),
        ("failed", "failed", sweep.failed),
        *[("waiting", "left over", sweep.left_over)] * sized,
    ]
    whole, before, parts = sum(count for *_, count in counts) or 1, 0, []
    for state, words, count in counts:
        place = {"x": f"{before / whole:.2%}", "width": f"{count / whole:.2%}"}
        parts.append({"state": state, "words": words, "count": count, **place})
        before += count
    return {"sweep": sweep, "sized": sized, "parts": parts, "bad_rows": bad_rows}
