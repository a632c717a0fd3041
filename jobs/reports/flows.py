"""A run's steps and children as a few lines, however many there are."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from teei.jobs import db
from teei.jobs.models import FlowStep, RunProgress
from teei.jobs.reports import history, live
from teei.jobs.reports.live import LiveRun

MOST_STEPS = 30
#: A job with more children than this gets one line for them all, and one for each of a few that matter.
MOST_LISTED, MOST_NOTABLE = 8, 3
BANDS = 12
#: It ends the name of an unnamed spread.
DIGEST = re.compile(r" [0-9a-f]{16}$")
BAD = ("failed", "uncertain", "undispatched", "skipped")
#: Which state speaks for several.
WORST_FIRST = (*BAD, "retrying", "running", "waiting", "degraded", "cancelled", "succeeded")

CHILDREN = """
SELECT c.run_id, c.number, c.name, c.awaited, r.job, r.created_at, left(r.reason, 200) AS reason, r.ended_at,
    coalesce(t.started_at, r.started_at) AS started_at, t.is_blocked,
    coalesce(r.outcome, t.word, 'waiting') AS state, p.done, p.total, p.text,
    (SELECT sum(done + already_done + failed)::float8 FROM teei_jobs_sweep WHERE run_id = c.run_id) AS rows
FROM teei_jobs_child c
    CROSS JOIN LATERAL (
        SELECT job, created_at, started_at, ended_at, outcome, reason FROM teei_jobs_run WHERE id = c.run_id LIMIT 1
    ) r
    LEFT JOIN LATERAL (
        SELECT t.started_at, s.state = 'blocked' AS is_blocked,
            %(words)s::jsonb -> s.state ->> (t.attempt > 1 AND t.waiting = '')::int AS word
        FROM teei_jobs_ticket t, teei_jobs_state_v1(t, %(now)s) s
        WHERE t.run_id = c.run_id AND r.outcome IS NULL LIMIT 1
    ) t ON true
    LEFT JOIN LATERAL (SELECT done, total, text FROM teei_jobs_runprogress WHERE run_id = c.run_id LIMIT 1) p ON true
WHERE c.parent_id = %(run)s ORDER BY c.number
"""

SPREAD_ROWS = """
SELECT result_json::json->>'job' AS job, sum((result_json::json->>'rows')::bigint)::bigint AS rows
FROM teei_jobs_flowstep WHERE run_id = %(run)s AND kind = 'spread' GROUP BY 1
"""

Row = dict[str, Any]


class Progress(NamedTuple):
    done: float
    total: float | None
    #: What the job said of it, or "rows" if it is a count of sweeps.
    text: str = ""


class Stretch(NamedTuple):
    """Something that was due, started and ended. For what has not, that time is now."""

    state: str
    due_at: datetime
    started_at: datetime | None
    ended_at: datetime


@dataclass
class Line:
    #: Step, call, sleep, spread, child, or for many: steps, children.
    kind: str
    key: str
    name: str
    #: One; or for many children, one for each share of them, in the order started.
    stretches: list[Stretch]
    run_id: UUID | None = None
    job: str = ""
    reason: str = ""
    progress: Progress | None = None
    #: How many it stands for, by state.
    states: Counter[str] = field(default_factory=Counter)
    #: It is one of the children of the line above.
    is_example: bool = False
    holds_it_up: bool = False
    until: datetime | None = None

    @property
    def state(self) -> str:
        return _worst(self.states or [each.state for each in self.stretches])


@dataclass(frozen=True)
class Flow:
    #: In the order that they began.
    lines: list[Line]
    #: What the run itself has reported, and the sum of what its children have.
    progress: Progress | None
    childrens_progress: Progress | None
    children: int
    ended: int
    has_bad_children: bool


def of_run(run_id: UUID, alive: LiveRun | None, now: datetime) -> Flow:
    children = db.rows(CHILDREN, run=run_id, now=now, words=live.WORDS_JSON)
    reported, spread_rows = RunProgress.objects.filter(pk=run_id).first(), _spread_rows(run_id)
    holder = _holder(children) if alive and alive.obstacle in ("children", "stop") else None
    by_job = defaultdict(list)
    for child in children:
        by_job[child["job"]].append(child)

    blocks = [[line] for line in _steps(run_id, reported, alive, now)]
    for job, its in by_job.items():
        if len(its) > MOST_LISTED:
            blocks.append(_many(job, its, holder, spread_rows, now))
        else:
            blocks += [[_child(child, holder, now)] for child in its]
    lines = [line for block in sorted(blocks, key=lambda block: block[0].stretches[0].due_at) for line in block]
    _say_why_they_wait(lines, now)
    return Flow(
        lines,
        Progress(reported.done, reported.total, reported.text) if reported and reported.done is not None else None,
        _summed(children, spread_rows),
        len(children),
        sum(bool(child["ended_at"]) for child in children),
        any(child["state"] in (*BAD, "cancelled") for child in children),
    )


def _steps(run_id: UUID, reported: RunProgress | None, alive: LiveRun | None, now: datetime) -> list[Line]:
    stored, lines = FlowStep.objects.filter(run=run_id), []
    steps = [*stored.order_by("started_at").values_list("kind", "name", "started_at", "ended_at", named=True)]
    if earlier := steps[:-MOST_STEPS]:
        whole = Stretch("succeeded", earlier[0].started_at, earlier[0].started_at, earlier[-1].ended_at)
        lines.append(Line("steps", "steps", "", [whole], states=Counter(succeeded=len(earlier))))
    for kind, name, started_at, ended_at in steps[-MOST_STEPS:]:
        sleeps = kind == FlowStep.Kind.SLEEP and ended_at > now
        state = "succeeded" if not sleeps else "waiting" if alive else "cancelled"
        shown = DIGEST.sub("", name) if kind == FlowStep.Kind.SPREAD else name
        line = Line(kind, f"step {name}", shown, [Stretch(state, started_at, started_at, min(ended_at, now))])
        line.holds_it_up, line.until = bool(sleeps and alive), ended_at if sleeps else None
        lines.append(line)
    if reported and reported.step and reported.step_since and all(step.name != reported.step for step in steps):
        since = reported.step_since
        is_in_it = bool(alive and alive.claimed_at and alive.claimed_at <= reported.at)
        stretch = (
            Stretch("running", since, since, now) if is_in_it else Stretch("unfinished", since, since, reported.at)
        )
        lines.append(Line("step", f"step {reported.step}", reported.step, [stretch], holds_it_up=is_in_it))
    return lines


def _spread_rows(run_id: UUID) -> dict[str, int]:
    """How many rows its spreads chose for each job."""
    return {row["job"]: row["rows"] for row in db.rows(SPREAD_ROWS, run=run_id)}


def _holder(children: list[Row]) -> Row | None:
    """Of the live children that it waits for: one in trouble, or else the one that has been at work longest."""

    def rank(child: Row) -> tuple[bool, bool, bool, datetime]:
        is_in_trouble = child["is_blocked"] or child["state"] == "retrying"
        since = child["started_at"] or child["created_at"]
        return not child["awaited"], not is_in_trouble, not child["started_at"], since

    return min((child for child in children if not child["ended_at"]), key=rank, default=None)


def _child(child: Row, holder: Row | None, now: datetime, *, is_example: bool = False) -> Line:
    stretch = Stretch(child["state"], child["created_at"], child["started_at"], child["ended_at"] or now)
    line = Line("child", str(child["run_id"]), child["name"] or f"no. {child['number']:,}", [stretch])
    line.run_id, line.job, line.reason = child["run_id"], child["job"], child["reason"]
    line.holds_it_up, line.is_example = child is holder, is_example
    if child["done"] is not None:
        line.progress = Progress(child["done"], child["total"], child["text"])
    elif child["rows"] is not None:
        line.progress = Progress(child["rows"], None, "rows")
    return line


def _many(job: str, children: list[Row], holder: Row | None, spread_rows: dict[str, int], now: datetime) -> list[Line]:
    size, stretches = -(-len(children) // BANDS), []
    for share in (children[at : at + size] for at in range(0, len(children), size)):
        started_at = min(filter(None, (child["started_at"] for child in share)), default=None)
        ended_at = max(child["ended_at"] or now for child in share)
        stretches.append(
            Stretch(_worst({child["state"] for child in share}), share[0]["created_at"], started_at, ended_at)
        )
    states, progress = Counter(child["state"] for child in children), _summed(children, spread_rows)
    notable = [holder] if holder and holder["job"] == job else []
    for kinds in (BAD, ("retrying", "degraded")):
        notable += [child for child in children if child["state"] in kinds and child is not holder][:MOST_NOTABLE]
    whole = Line("children", f"children {job}", "", stretches, job=job, progress=progress, states=states)
    return [whole, *(_child(child, holder, now, is_example=True) for child in notable)]


def _summed(children: list[Row], spread_rows: dict[str, int]) -> Progress | None:
    """What they report, or else the rows that they have swept. There is a total only if it is that of them all."""
    jobs = {child["job"] for child in children}
    chosen = sum(spread_rows[job] for job in jobs) if jobs <= spread_rows.keys() else None
    if reports := [child for child in children if child["done"] is not None]:
        totals = [child["total"] for child in children]
        return Progress(sum(child["done"] for child in reports), None if None in totals else sum(totals))
    if swept := [child["rows"] for child in children if child["rows"] is not None]:
        # A child may sweep other rows than its span's, or more than once.
        return Progress(sum(swept), chosen if chosen and chosen >= sum(swept) else None, "rows")
    return None


def _say_why_they_wait(lines: list[Line], now: datetime) -> None:
    waiting = {line.run_id: line for line in lines if line.run_id and line.state in ("waiting", "retrying")}
    runs = list(history.runs().filter(pk__in=waiting))
    history.add_attempts(runs)
    alive = live.of(list(waiting), now) if waiting else {}
    for run in runs:
        waiting[run.pk].reason = f"{alive[run.pk].waits_for if run.pk in alive else ''} {run.reason}".strip()


def _worst(states: Collection[str]) -> str:
    return next((state for state in WORST_FIRST if state in states), next(iter(states)))
