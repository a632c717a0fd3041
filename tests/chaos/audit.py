"""What the stored rows must show after any series of faults. Each check yields one sentence for each violation."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain

from teei.jobs import db
from teei.jobs.models import Attempt, Cursor, Run
from tests.chaos import harms, workload
from tests.club.models import Member

EFFECTS = """
SELECT *, pg_xact_commit_timestamp(xmin) AS committed_at, EXISTS (
    SELECT FROM teei_jobs_attempt a WHERE a.run_id = e.run AND a.number = e.attempt AND a.outcome = 'succeeded'
        AND pg_xact_commit_timestamp(a.xmin) = pg_xact_commit_timestamp(e.xmin)
) AS with_its_outcome FROM chaos_effect e
"""


@dataclass
class Evidence:
    #: All that was due by then had the time to end.
    cutoff: datetime
    cursors: list
    runs: list
    attempts: list
    effects: list
    members: list
    #: The runs that an order names, and those whose enqueuer saw a commit or made a rollback.
    ordered: set
    accepted: set
    withdrawn: set
    #: What the trial did to which process, and by (run, fence) the process that began each attempt.
    harms: list = field(default_factory=list)
    processes: dict = field(default_factory=dict)
    #: The numbers of the one-offs whose `schedules.set` committed.
    appointments: set = field(default_factory=set)

    @classmethod
    def gather(cls, cutoff, customers, stage):
        return cls(
            cutoff,
            list(Cursor.objects.filter(name__in=workload.schedule())),
            list(Run.objects.filter(job__startswith=workload.__name__).order_by("slot")),
            list(Attempt.objects.order_by("started_at")),
            db.rows(EFFECTS),
            list(Member.objects.values_list("pk", flat=True)),
            {row["run"] for row in db.rows("SELECT run FROM chaos_order")},
            customers.accepted,
            customers.withdrawn,
            stage.harms,
            stage.processes(),
            {row["number"] for row in db.rows("SELECT number FROM chaos_appointment")},
        )

    def attempts_by_run(self):
        attempts = defaultdict(list)
        for attempt in self.attempts:
            attempts[attempt.run_id].append(attempt)
        return attempts

    def process_of(self, attempt):
        return self.processes.get((attempt.run_id, attempt.fence))


def slots_accounted_for(evidence):
    """The slots are worked out here, by arithmetic that shares nothing with the owner's."""
    for cursor in evidence.cursors:
        anchor, step = datetime.fromisoformat(cursor.timing["anchor"]), timedelta(seconds=cursor.timing["seconds"])
        due = range((cursor.since - anchor) // step + 1, (evidence.cutoff - anchor) // step + 1)
        counted = Counter()
        for run in (run for run in evidence.runs if run.cursor_id == cursor.pk):
            covered = range((run.slot - anchor) // step, ((run.until or run.slot) - anchor) // step + 1)
            counted.update(covered)
            if len(covered) != run.slots or (run.slot - anchor) % step:
                yield f"{run} claims {run.slots} slots and covers {len(covered)}, or is no slot at all"
            if run.outcome == "skipped" and (not run.skip or run.job == workload.every.name):
                yield f"{run} was skipped with no right to be"
        for number in sorted({*due, *counted}):
            if counted[number] != 1:
                yield f"slot {anchor + number * step} of {cursor} is accounted for {counted[number]} times"


def appointments_kept(evidence):
    kept = {json.loads(run.arguments)[0][0] for run in evidence.runs if run.job == workload.appointment.name}
    for number in kept ^ evidence.appointments:
        yield f"one-off {number} {'outlived a rollback' if number in kept else 'was set, and has no run'}"


def no_run_lost(evidence):
    stored = {run.id for run in evidence.runs}
    for run_id in (evidence.ordered | evidence.accepted) - (stored & evidence.ordered):
        yield f"run {run_id} was accepted, and it or its order is missing"
    for run_id in evidence.withdrawn & stored:
        yield f"run {run_id} outlived a rollback"
    for run in evidence.runs:
        may_end = {"succeeded", "skipped"} if run.cursor_id else {"succeeded"}
        if run.job == workload.outside_call.name:
            may_end |= {"uncertain", "failed"}
        if run.outcome not in may_end and not (run.cursor_id and run.slot > evidence.cutoff):
            yield f"{run} ({run.id}) is {run.outcome or 'still waiting'}. {run.reason}"


def no_effect_doubled(evidence):
    for label, times in Counter(effect["label"] for effect in evidence.effects).items():
        # A hand-back keeps the attempt's number, and nothing deduplicates an unkeyed effect.
        if times > 1 and ", attempt " not in label:
            yield f"{label!r} took effect {times} times"


def no_effect_lost(evidence):
    labels = {effect["label"] for effect in evidence.effects}
    for run in evidence.runs:
        if run.outcome == "succeeded":
            for label in set(workload.owed(run, evidence.members)) - labels:
                yield f"{run} succeeded without {label!r}"


def no_stale_effect(evidence):
    attempts, open_runs = evidence.attempts_by_run(), {run.id for run in evidence.runs if not run.outcome}
    for effect in evidence.effects:
        own = [attempt for attempt in attempts[effect["run"]] if attempt.number == effect["attempt"]]
        in_time = any(attempt.started_at <= effect["committed_at"] <= attempt.ended_at for attempt in own)
        if effect["label"].startswith("item "):  # A batch's, which must commit in the transaction that ends it.
            in_time = effect["with_its_outcome"]
        if effect["fenced"] and not in_time and effect["run"] not in open_runs:
            yield f"{effect['label']!r} committed when attempt {effect['attempt']} did not hold its run"


def no_flow_out_of_order(evidence):
    committed = {effect["label"]: effect["committed_at"] for effect in evidence.effects}
    for run in (run for run in evidence.runs if run.job == workload.flow.name and run.outcome == "succeeded"):
        if None not in (times := [committed.get(label) for label in workload.owed(run, evidence.members)]):
            first, *spans, leaf, last = times
            if not all(first < span < leaf < last for span in spans):
                yield f"flow {run.id} went past a wait before its children had ended"


def no_overlap(evidence):
    attempts = evidence.attempts_by_run()
    for run_id, own in attempts.items():
        if most_at_once((attempt.started_at, attempt.ended_at) for attempt in own) > 1:
            yield f"run {run_id} had two attempts at once"
    for cursor in (cursor for cursor in evidence.cursors if cursor.job != workload.punctual.name):
        claimed = [attempts[run.id] for run in evidence.runs if run.cursor_id == cursor.pk and attempts[run.id]]
        if most_at_once((own[0].started_at, own[-1].ended_at) for own in claimed) > 1:
            yield f"two runs of {cursor} were under way at once"
    debounced = [attempts[run.id] for run in evidence.runs if run.job == workload.debounced.name and attempts[run.id]]
    if most_at_once((own[0].started_at, own[-1].ended_at) for own in debounced) > 1:
        yield "two runs with one debounce key were under way at once"


def no_lane_exceeded(evidence):
    """A batch has one seat, for as long as any of its attempts lasts."""
    jobs = {run.id: run.job for run in evidence.runs}
    spans = defaultdict(list)
    for attempt in evidence.attempts:
        if jobs.get(attempt.run_id) == workload.batched.name:
            spans[attempt.task_id, attempt.worker].append((attempt.started_at, attempt.ended_at))
        elif jobs.get(attempt.run_id) in (workload.laned.name, workload.flow_leaf.name):
            spans[attempt.run_id, attempt.fence].append((attempt.started_at, attempt.ended_at))
    most = most_at_once(chain(*map(merged, spans.values())))
    if most > workload.SEATS:
        yield f"{most} attempts ran at once in a lane of {workload.SEATS}"


def no_rate_or_partition_exceeded(evidence):
    attempts, partitions = evidence.attempts_by_run(), defaultdict(list)
    for run in (run for run in evidence.runs if run.job == workload.metered.name and attempts[run.id]):
        partitions[run.partition].append(attempts[run.id])
    for name, runs in {**partitions, "": list(chain(*partitions.values()))}.items():
        started = most_within((own[0].started_at for own in runs), timedelta(seconds=1))
        if started > (workload.RATE_EACH if name else workload.RATE):
            yield f"{started} runs of {name or 'the lane'} started in one second"
        if name and most_at_once((each.started_at, each.ended_at) for each in chain(*runs)) > 1:
            yield f"two runs of partition {name} ran at once"


def no_healthy_attempt_lost(evidence):
    for attempt in (attempt for attempt in evidence.attempts if attempt.outcome == "lost"):
        process = evidence.process_of(attempt)
        if not (harms.cause(attempt, process, evidence.harms) or harms.is_release_1s(attempt, process, evidence.harms)):
            state = f"process {process.pid} was alive and able to renew" if process else "no process had begun it"
            meanwhile = "; ".join(map(str, harms.around(attempt, evidence.harms))) or "nothing"
            yield (
                f"attempt {attempt.number} of run {attempt.run_id}, which {attempt.worker} claimed at "
                f"{attempt.started_at:%T}, was lost at {attempt.ended_at:%T}, though {state}. "
                f"{attempt.reason} Meanwhile: {meanwhile}"
            )


def merged(spans):
    joined = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    return joined


def most_within(times, span):
    times = sorted(times)
    return max((bisect_left(times, at + span) - place for place, at in enumerate(times)), default=0)


def most_at_once(spans):
    running = most = 0
    for _, change in sorted(edge for start, end in spans for edge in ((start, 1), (end, -1))):
        running += change
        most = max(most, running)
    return most


CHECKS = (
    slots_accounted_for,
    appointments_kept,
    no_run_lost,
    no_effect_doubled,
    no_effect_lost,
    no_stale_effect,
    no_flow_out_of_order,
    no_overlap,
    no_lane_exceeded,
    no_rate_or_partition_exceeded,
    no_healthy_attempt_lost,
)


def violations(evidence):
    return {check.__name__.replace("_", " "): list(check(evidence)) for check in CHECKS}
