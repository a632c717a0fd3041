"""What is wrong with the processes that every job needs."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache

from teei.health.causes import Cause, Severity
from teei.health.judging import database
from teei.health.judging.findings import Obstacle
from teei.health.wording import count, duration, listed, when
from teei.jobs import conf
from teei.jobs.reports import Node
from teei.jobs.reports.snapshot.facts import STRAYS_MATTER_FOR, Lane, Snapshot, Subject
from teei.jobs.text import suggest

#: A standby that has not taken over this long after the lease ran out is not going to.
TAKEOVER = timedelta(seconds=5)
STRAY_DELAY = timedelta(minutes=1)

NEVER_ARMED = Obstacle(Cause.NEVER_ARMED, "JOBS_ARMED was never set, so nothing runs here", "armed", "JOBS_ARMED")


class Machinery:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        no_owner = self._no_owner()
        #: No beat or worker can report during it, so nothing is said about them.
        self.outage = database.outage(snapshot.database, has_owner=not no_owner)
        self._shortage = None if self.outage else database.shortage(snapshot.database)
        self.no_owner = self.outage or no_owner
        self.broker_down = None if self.outage else self._broker_down()
        self._known = {worker.id: set(worker.tasks) for worker in snapshot.workers}
        self._takers = cache(self._lack_of_takers)

    def faults(self) -> Iterator[tuple[Obstacle, Severity]]:
        """What is an alarm even before any job is late."""
        if self.snapshot.armed is None:
            yield NEVER_ARMED, Severity.CRITICAL
        if not self.snapshot.armed:
            return
        yield from ((fault, Severity.CRITICAL) for fault in (self.no_owner, self.broker_down) if fault)
        warnings = (self._shortage, self._disagreement(), self._stock_beat())
        yield from ((fault, Severity.WARNING) for fault in warnings if fault)

    def lack_of_takers(self, subject: Subject) -> Obstacle | None:
        """Why no live worker would take a run of this subject, if none would."""
        policy = subject.policy
        return self._takers(policy.name, subject.queue, policy.deployment) if policy.watch and not self.outage else None

    def congestion(self, subject: Subject) -> Obstacle:
        """Why a run waits although a live worker would take it."""
        lane = self.snapshot.lanes.get(subject.policy.lane)
        if lane and (limit := _limit_reached(lane)):
            clause = f"lane {lane.name!r} is {limit}"
            return Obstacle(Cause.LANE_AT_LIMIT, clause, f"limit:{lane.name}", f"Lane {lane.name}")
        if lane and lane.full:
            clause = f"lane {lane.name!r} is full, with {count(lane.running, 'run')} running and {lane.waiting} waiting"
            return Obstacle(Cause.LANE_FULL, clause, f"lane:{lane.name}", f"Lane {lane.name}")
        if not subject.queue:
            return Obstacle(Cause.WORKERS_BUSY, "no worker has taken it, and only its router can name its queue")
        queue = self.snapshot.queues.get(subject.queue)
        load = f", with {count(queue.running, 'run')} running and {queue.waiting} waiting" if queue else ""
        clause = f"the workers on queue {subject.queue!r} are busy or stuck{load}"
        return Obstacle(Cause.WORKERS_BUSY, clause, f"queue:{subject.queue}", f"Queue {subject.queue}")

    def disarmed_there(self, subject: Subject) -> bool:
        """Whether the subject's own deployment is running, and has chosen not to run it."""
        there = self._consumers(subject.queue, subject.policy.deployment)
        return bool(there) and all(worker.armed is not None and subject.job in worker.refused for worker in there)

    def owner_refuses(self, subject: Subject) -> bool:
        """Whether the owner skips its slots as disarmed."""
        owner, policy = self.snapshot.owning_beat, subject.policy
        return bool(owner and policy.deployment in ("", owner.deployment) and not conf.arms(owner.armed, policy.group))

    @property
    def staffed_since(self) -> datetime:
        """Since when this owner, and one of these workers, have both been there."""
        now, lease = self.snapshot.now, self.snapshot.lease
        first_worker = min((worker.started_at for worker in self.snapshot.workers), default=None)
        return max(lease.acquired_at if lease else now, first_worker or datetime.min.replace(tzinfo=UTC))

    def _no_owner(self) -> Obstacle | None:
        snapshot, lease = self.snapshot, self.snapshot.lease
        if lease and lease.expires_at > snapshot.now - TAKEOVER * bool(snapshot.standbys):
            return None
        if snapshot.beats and not snapshot.standbys:
            beat = snapshot.beats[0]
            why = f"beat {beat.name} is in deployment {beat.deployment!r}, but its JOBS_OWNER is {beat.owner!r}"
        else:
            why = (
                f"{lease.name} was last seen at {when(lease.last_seen)}" if lease else "no armed beat has ever started"
            )
        return Obstacle(Cause.NO_OWNER, f"no beat owns the schedule ({why})", "owner", "Beat")

    def _broker_down(self) -> Obstacle | None:
        """The owner tries the broker every few seconds. With no owner, only the workers can tell."""
        owner, workers = self.snapshot.owning_beat, self.snapshot.workers
        if owner and owner.broker_error:
            return self._cut_off(owner)
        return self._cut_off(workers[0]) if workers and all(worker.broker_error for worker in workers) else None

    def _cut_off(self, node: Node) -> Obstacle:
        broker = self.snapshot.broker
        clause = f"{broker} is not answering {node.kind} {node.name} ({node.broker_error.rstrip('.')})"
        return Obstacle(Cause.BROKER_DOWN, clause, "broker", broker.removeprefix("the ").capitalize())

    def _disagreement(self) -> Obstacle | None:
        named = {beat.owner: beat.name for beat in self.snapshot.beats}
        if len(named) < 2:
            return None
        views = ", ".join(f"{beat} says {owner!r}" for owner, beat in named.items())
        return Obstacle(Cause.OWNERS_DISAGREE, f"beats disagree about JOBS_OWNER: {views}", "owners", "Beats")

    def _stock_beat(self) -> Obstacle | None:
        """It counts as stopped once it has let a slot pass."""
        now = self.snapshot.now
        ticks = [(subject.marker.last_stray, subject) for subject in self.snapshot.subjects]
        ticked = [(tick, subject) for tick, subject in ticks if tick and abs(now - tick) < STRAYS_MATTER_FOR]
        if not ticked:
            return None
        latest, subject = max(ticked, key=lambda pair: pair[0])
        slots = (table.after(latest) for _, each in ticked if each.task.enabled and (table := each.task.timetable))
        if any(slot and slot < now - STRAY_DELAY for slot in slots):
            return None
        clause = f"a stock beat is still ticking: its tick of {subject.name!r} at {when(latest)} was suppressed"
        return Obstacle(Cause.STOCK_BEAT, clause, "stock-beat", "Stock beat")

    def _consumers(self, queue: str, deployment: str) -> list[Node]:
        return [w for w in self.snapshot.workers if queue in w.queues and deployment in ("", w.deployment)]

    def _lack_of_takers(self, job: str, queue: str, deployment: str) -> Obstacle | None:
        if not queue:  # Its router has yet to choose, so any worker might take it.
            return None if self.snapshot.workers else self._no_workers()
        if not (consumers := self._consumers(queue, deployment)):
            return self._no_worker(queue, deployment)
        if not (knowing := [worker for worker in consumers if job in self._known[worker.id]]):
            hint = suggest(job, consumers[0].tasks).replace(" Did", " (did").replace("?", "?)")
            return Obstacle(Cause.UNKNOWN_TASK, f"no worker on queue {queue!r} knows the task name {job!r}{hint}")
        if not (willing := [worker for worker in knowing if job not in worker.refused]):
            clause = f"the JOBS_ARMED of every worker on queue {queue!r} leaves its group out"
            summary = f"the workers on queue {queue!r} are not armed for runs that are sent to them"
            return Obstacle(Cause.ARMED_UNEVENLY, clause, f"armed:{queue}", f"Queue {queue}", summary)
        return self._cut_off(willing[0]) if all(worker.broker_error for worker in willing) else None

    def _no_worker(self, queue: str, deployment: str) -> Obstacle:
        snapshot = self.snapshot
        last = next((w for w in snapshot.departed if queue in w.queues and deployment in ("", w.deployment)), None)
        seen = f" ({last.name} was last seen at {when(last.last_seen)})" if last else ""
        clause = f"no worker consumes queue {queue!r}{seen}"
        if deployment not in ("", snapshot.deployment):
            clause = f"deployment {deployment!r} is not answering, as {clause}"
            lack = Obstacle(Cause.DEPLOYMENT_SILENT, clause, f"deployment:{deployment}", f"Deployment {deployment}")
        else:  # The queues that one worker left behind are one incident.
            left = [name for name in last.queues if not self._consumers(name, deployment)] if last else [queue]
            summary = f"no worker consumes queue{'s' * (len(left) > 1)} {listed(left)}{seen}"
            lack = Obstacle(Cause.NO_WORKER, clause, f"queue:{','.join(left)}", f"Queue {', '.join(left)}", summary)
        if snapshot.workers:
            return lack
        return self._no_workers()._replace(cause=lack.cause, clause=lack.clause)

    def _no_workers(self) -> Obstacle:
        gone = self.snapshot.departed[:1]
        seen = f" (the last, {gone[0].name}, was seen at {when(gone[0].last_seen)})" if gone else ""
        clause = f"no worker is running{seen}"
        return Obstacle(Cause.NO_WORKER, clause, "workers", "Workers", summary=clause)


def _limit_reached(lane: Lane) -> str:
    if lane.is_at_rate and (rate := lane.limits.rate):
        needs = duration(lane.waiting * rate.seconds / rate.starts)
        return f"at its rate of {rate}, and needs at least {needs} for the {count(lane.waiting, 'run')} waiting"
    if lane.are_partitions_at_limits and not lane.full:
        return f"holding {count(lane.waiting, 'run')} back, as each partition gets only {lane.limits.of_each}"
    return ""
