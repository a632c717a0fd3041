"""A run's page: its attempts on a timeline, its sweeps, its relatives, and what people did to it."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from teei.health.admin import flower, history
from teei.jobs import db
from teei.jobs.ledger.ending import BAD
from teei.jobs.models import Action, Attempt, Marker, Outcome, Run, Ticket
from teei.jobs.models.sweeps import BadRow, Sweep
from teei.jobs.text import storable

ATTEMPTS_SHOWN, CHILDREN_SHOWN, BAD_ROWS_SHOWN, RESULT_SHOWN = 50, 20, 10, 4000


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
    def of_attempt(cls, attempt: Attempt) -> "Leg":
        copied = ("due_at", "started_at", "ended_at", "deadline", "worker", "task_id", "reason", "traceback")
        return cls(attempt.fence, attempt.number, attempt.outcome, **{name: getattr(attempt, name) for name in copied})

    @classmethod
    def of_ticket(cls, ticket: Ticket, now: datetime) -> "Leg":
        due = min(max(ticket.due_at, ticket.slot), ticket.claimed_at or now)
        if not ticket.claimed_at:
            return cls(ticket.fence, ticket.attempt, "waiting", due, now, now)
        held = (ticket.claimed_at, now, ticket.deadline, ticket.worker, ticket.task_id)
        return cls(ticket.fence, ticket.attempt, "running", due, *held)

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


def context(run_id: UUID) -> dict[str, Any] | None:
    if not (run := history.runs().filter(pk=run_id).first()):
        return None
    ticket = Ticket.objects.filter(pk=run_id).first()
    now = db.now()
    attempts = Attempt.objects.filter(run=run_id)
    legs = [Leg.of_attempt(attempt) for attempt in attempts.order_by("-fence")[:ATTEMPTS_SHOWN]][::-1]
    earlier = attempts.count() - len(legs)
    if ticket and not (legs and legs[-1].id >= ticket.fence):
        legs.append(Leg.of_ticket(ticket, now))
    children = history.runs().filter(parent=run_id)
    return {
        "title": f"Run of {run.name}",
        "now": now,
        "run": run,
        "ticket": ticket,
        "started_at": run.started_at or (ticket and ticket.started_at),
        "job_key": Marker.of_cursor(run.cursor_id) if run.cursor_id else Marker.of_job(run.job),
        "can_retry": _can_retry(run),
        "legs": legs,
        "earlier": earlier,
        "span": _lay_out(legs),
        "errors": [leg for leg in reversed(legs) if leg.traceback],
        "sweeps": [
            _progress(sweep, run.state == "running")
            for sweep in Sweep.objects.filter(run=run_id).defer("route").order_by("pk")
        ],
        "parents": history.runs().filter(pk=run.parent_id),
        "children": children.order_by("pk")[:CHILDREN_SHOWN],
        "child_count": children.count(),
        "result": _result(run_id),
        "log": Action.objects.filter(run=run_id).order_by("-at")[:50],
    }


def _can_retry(run: Any) -> bool:
    return not run.skip and run.state in (*BAD, Outcome.DEGRADED, Outcome.CANCELLED, "retrying")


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


def _progress(sweep: Sweep, running: bool) -> dict[str, Any]:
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
    bad_rows = BadRow.objects.filter(sweep=sweep).order_by("pk")[:BAD_ROWS_SHOWN]
    return {"sweep": sweep, "sized": sized, "parts": parts, "bad_rows": bad_rows}


def _result(run_id: UUID) -> str:
    stored = Run.objects.filter(pk=run_id).values_list("result_json", flat=True).first()
    if stored in (None, "null"):
        return ""
    return storable(json.dumps(json.loads(stored), indent=2, ensure_ascii=False), RESULT_SHOWN)
