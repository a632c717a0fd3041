"""All that is shown of one run."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from teei.jobs.ledger.finish import BAD
from teei.jobs.models import Attempt, BadRow, Child, Run, RunOutcome, RunSummary, Sweep
from teei.jobs.reports import flows, history, live
from teei.jobs.text import storable

MOST_ATTEMPTS, MOST_CHILDREN, MOST_BAD_ROWS, LONGEST_RESULT = 50, 20, 10, 4000


@dataclass(frozen=True)
class RunDetail:
    #: As `history.runs` gives it, as are its relatives.
    run: Any
    live: live.LiveRun | None
    #: The latest that have ended, oldest first, and how many came before those.
    attempts: list[Attempt]
    earlier: int
    #: Each with the first of its bad rows.
    sweeps: list[tuple[Sweep, list[BadRow]]]
    flow: flows.Flow
    #: The run that enqueued it or, if it is a child, started it.
    parent: Any
    is_child: bool
    #: Those that it enqueued. Its flow has those that it started.
    children: list[Any]
    child_count: int
    result: str

    @property
    def subject_key(self) -> str:
        return RunSummary.of_cursor(self.run.cursor_id) if self.run.cursor_id else RunSummary.of_job(self.run.job)

    @property
    def can_retry(self) -> bool:
        if self.run.skip:
            return self.run.expired
        if self.live and self.live.chose_to_wait:
            return not self.live.is_stopped and (self.live.obstacle == "snooze" or self.flow.has_bad_children)
        return self.run.state in (*BAD, RunOutcome.DEGRADED, RunOutcome.CANCELLED, "retrying")


def of_run(run_id: UUID, now: datetime) -> RunDetail | None:
    if not (run := history.runs().filter(pk=run_id).first()):
        return None
    attempts, children = Attempt.objects.filter(run=run_id), history.runs().filter(parent=run_id, as_child=None)
    latest = list(attempts.order_by("-fence")[:MOST_ATTEMPTS])[::-1]
    sweeps = Sweep.objects.filter(run=run_id).defer("route").order_by("pk")
    first_children = list(children.order_by("pk")[:MOST_CHILDREN])
    history.add_attempts(first_children)
    alive = live.of([run_id], now).get(run_id)
    return RunDetail(
        run=run,
        live=alive,
        flow=flows.of_run(run_id, alive, now),
        is_child=Child.objects.filter(pk=run_id).exists(),
        attempts=latest,
        earlier=attempts.count() - len(latest),
        sweeps=[(each, list(BadRow.objects.filter(sweep=each).order_by("pk")[:MOST_BAD_ROWS])) for each in sweeps],
        parent=run.parent_id and history.runs().filter(pk=run.parent_id).first(),
        children=first_children,
        child_count=Run.objects.filter(parent=run_id, as_child=None).count(),
        result=_result(run_id),
    )


def _result(run_id: UUID) -> str:
    stored = Run.objects.filter(pk=run_id).values_list("result_json", flat=True).first()
    if stored in (None, "null"):
        return ""
    return storable(json.dumps(json.loads(stored), indent=2, ensure_ascii=False), LONGEST_RESULT)
