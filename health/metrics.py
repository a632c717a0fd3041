"""An assessment as Prometheus metrics. They come from the database, so any one web process gives them all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from teei.health.verdicts import LAST, Assessment, Verdict
from teei.jobs.reports.snapshot.facts import Lane, Queue, Snapshot

SCALE = "0 ok, 1 warning, 2 critical."
READY = "Runs that are due and not blocked, in PostgreSQL or in the broker."

Sample = tuple[Sequence[str], float | datetime | None]


@dataclass
class Metrics(Collector):
    assessment: Assessment

    def collect(self) -> Iterator[Metric]:
        snapshot, problems = self.assessment.snapshot, self.assessment.problems
        yield _one("severity", f"The worst severity of all: {SCALE}", self.assessment.severity.rank)
        yield _one("database_up", "Whether the database could be read.", snapshot is not None)
        shared = (([problem.key, problem.cause.value], problem.severity.rank) for problem in problems)
        yield _gauge("problem_severity", f"A problem that jobs share: {SCALE}", ["problem", "cause"], shared)
        if snapshot:
            yield from _processes(snapshot)
            yield from _load("queue", snapshot.queues.values(), snapshot.now)
            yield from _load("lane", snapshot.lanes.values(), snapshot.now)
            yield from _jobs(self.assessment.verdicts)


def _processes(snapshot: Snapshot) -> Iterator[Metric]:
    lease, queues, lanes = snapshot.lease, snapshot.queues.values(), snapshot.lanes.values()
    yield _one("owner_up", "Whether a beat owns the schedule.", snapshot.owner is not None)
    yield _one(
        "owner_last_seen_timestamp_seconds", "When the lease was last renewed.", lease.last_seen if lease else None
    )
    yield _one("standbys", "Beats that could take over.", len(snapshot.standbys))
    yield _gauge(
        "queue_workers", "Live workers that consume it.", ["queue"], (([q.name], len(q.workers)) for q in queues)
    )
    yield _gauge("lane_seats", "Runs allowed at once.", ["lane"], (([lane.name], lane.seats) for lane in lanes))
    limited = (([lane.name], lane.is_at_rate or lane.are_partitions_at_limits) for lane in lanes)
    yield _gauge("lane_at_limit", "Whether its runs wait for its rate, or their partitions' limits.", ["lane"], limited)


def _load(kind: str, places: Iterable[Queue | Lane], now: datetime) -> Iterator[Metric]:
    waits = [(place, (now - (place.oldest_due or now)).total_seconds()) for place in places]
    yield _gauge(f"{kind}_running_runs", "Runs that are running.", [kind], (([p.name], p.running) for p, _ in waits))
    yield _gauge(f"{kind}_waiting_runs", "Runs that are due.", [kind], (([p.name], p.waiting) for p, _ in waits))
    yield _gauge(f"{kind}_ready_runs", READY, [kind], (([p.name], p.ready) for p, _ in waits))
    yield _gauge(f"{kind}_wait_seconds", "How long the oldest has waited.", [kind], (([p.name], s) for p, s in waits))


def _jobs(verdicts: list[Verdict]) -> Iterator[Metric]:
    # Prometheus keeps the label "job" for itself.
    def each(name: str, meaning: str, values: Iterable[float | datetime | None]) -> Metric:
        return _gauge(f"job_{name}", meaning, ["name"], zip(([v.name] for v in verdicts), values, strict=True))

    subjects = [verdict.subject for verdict in verdicts]
    states = (([verdict.name, verdict.state.value, verdict.cause.value], 1) for verdict in verdicts)
    yield _gauge("job_state", "1, with the verdict in its labels.", ["name", "state", "cause"], states)
    yield each("severity", SCALE, (verdict.severity.rank for verdict in verdicts))
    yield each("failures", "Failed runs in a row.", (subject.marker.failures for subject in subjects))
    yield each("waiting_runs", "Runs that are due.", (subject.work.waiting for subject in subjects))
    yield each("ready_runs", READY, (subject.work.ready for subject in subjects))
    yield each("retrying_runs", "Runs that failed and will try again.", (subject.work.retrying for subject in subjects))
    yield each("unsettled_runs", "Bad runs that nobody has dealt with.", (subject.unsettled for subject in subjects))
    yield each("next_due_timestamp_seconds", "Its next slot.", (verdict.next_due for verdict in verdicts))
    for mark in LAST:
        yield each(f"{mark}_timestamp_seconds", "Absent if never.", (getattr(s.marker, mark) for s in subjects))


def _one(name: str, meaning: str, value: float | datetime | None) -> Metric:
    return _gauge(name, meaning, [], [([], value)])


def _gauge(name: str, meaning: str, labels: list[str], samples: Iterable[Sample]) -> Metric:
    family = GaugeMetricFamily(f"teei_{name}", meaning, labels=labels)
    for values, value in samples:
        if value is not None:
            family.add_metric(values, value.timestamp() if isinstance(value, datetime) else value)
    return family
