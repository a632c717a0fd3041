"""What the database said at one instant. Verdicts are made from these values and nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from teei.jobs.models import Lease, Node, RunSummary
from teei.jobs.policies.lanes import Limits
from teei.jobs.policies.policy import Policy
from teei.jobs.reports.database import Condition
from teei.jobs.reports.status import TaskStatus

#: Over how many runs the left-over of a periodic task's sweeps is compared.
TREND = 3
#: Whatever the grace, the owner needs a moment for each slot.
OWNER_DELAY = timedelta(seconds=5)
STRAYS_MATTER_FOR = timedelta(days=1)
#: Where the count of a job's enqueued runs that wait on one queue stops.
MOST_COUNTED = 1_000_000
#: What a value that nobody expected makes code raise. An error of the database is not among them.
UNREADABLE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Marks(NamedTuple):
    """The columns of a `RunSummary`. Only scheduled and enqueued runs write them."""

    last_outcome: str | None = None
    last_reason: str = ""
    last_slot: datetime | None = None
    last_run: datetime | None = None
    last_completed: datetime | None = None
    last_success: datetime | None = None
    last_degraded: datetime | None = None
    degraded_since: datetime | None = None
    failures: int = 0
    failing_since: datetime | None = None
    #: The outcome and the reason of the latest of those failures.
    failed_as: str | None = None
    error: str | None = None
    last_undispatched: datetime | None = None
    last_stray: datetime | None = None
    strays: int = 0


class Work(NamedTuple):
    """A subject's runs that have not ended. Manual runs and backfills are not counted."""

    #: Due, and held by no live attempt.
    waiting: int = 0
    #: Those of them that lack only a worker: they are ready or sent.
    ready: int = 0
    #: Whether the first of them was started by a flow, which starts many at once.
    are_children: bool = False
    running: int = 0
    retrying: int = 0
    oldest_due: datetime | None = None
    next_due: datetime | None = None
    #: When a run that is under way was first claimed.
    started_at: datetime | None = None
    #: A run of any origin, running or between attempts, that the next slot must wait for.
    blocking: bool = False
    #: Since when such a run has been running with no time limit.
    unbounded_since: datetime | None = None
    #: When such a run started, if it is between attempts or has failed one, and nothing else will report that.
    stalled_since: datetime | None = None
    #: Runs of any origin whose messages cannot be made, and the reason for one of them.
    unsendable: int = 0
    send_error: str = ""


class Retry(NamedTuple):
    """The run that has failed most often, and has attempts left."""

    failures_in_a_row: int
    since: datetime
    outcome: str
    reason: str


class Wait(NamedTuple):
    """A run that chose to wait: the one that its periodic task's slots wait for, or else the oldest that was read."""

    #: Children, sleep, snooze or stop.
    kind: str
    started_at: datetime
    #: Of a sleep or a snooze.
    until: datetime
    holds_up_slots: bool
    #: The job of a run below it that it waits for, and that does not wait for children itself.
    child_job: str | None


class Dropped(NamedTuple):
    """The latest slots, if they were skipped for want of an owner or a worker."""

    slots: int
    first: datetime
    last: datetime


class Subject(NamedTuple):
    """What gets a verdict: a periodic task, or a job's enqueued runs."""

    key: str
    name: str
    task: TaskStatus
    #: Empty if only a send can tell.
    queue: str
    cursor_id: int | None = None
    row_id: int | None = None
    polled: bool = False
    #: This process's CELERY_BEAT_SCHEDULE has an entry for it.
    declared: bool = False
    #: When a person disabled a row that its entry wants enabled.
    disabled_at: datetime | None = None
    #: It owes no slot from before this: it was then created, enabled, mended, retimed or resumed.
    since: datetime | None = None
    marker: Marks = Marks()
    work: Work = Work()
    retry: Retry | None = None
    wait: Wait | None = None
    dropped: Dropped | None = None
    #: What the sweeps of its last runs left over, oldest first.
    left_over: tuple[int, ...] = ()
    #: Runs that ended badly and that nobody has retried or settled, and the uncertain and expired ones among them.
    unsettled: int = 0
    uncertain: int = 0
    expired: int = 0
    #: The reason of one of the others.
    unsettled_error: str = ""
    #: How a job's latest run ended, if none has left a summary.
    ended_as: str | None = None
    #: In a brief snapshot, the periodic tasks that it stands for, as their verdicts are the same: cursors by name.
    alike: Mapping[str, int] = {}
    #: Why what is stored about it could not be read.
    unreadable: str = ""

    @property
    def names(self) -> list[str]:
        return [self.name, *self.alike]

    @property
    def keys(self) -> list[str]:
        return [self.key, *map(RunSummary.of_cursor, self.alike.values())]

    @property
    def policy(self) -> Policy:
        return self.task.policy

    @property
    def job(self) -> str:
        return self.task.policy.name

    @property
    def periodic(self) -> bool:
        return self.task.periodic


@dataclass(frozen=True)
class Lane:
    name: str
    limits: Limits
    running: int = 0
    waiting: int = 0
    ready: int = 0
    oldest_due: datetime | None = None
    #: It starts runs as fast as its rate allows.
    is_at_rate: bool = False
    #: All that waits in it is held back by the limits of its own partition.
    are_partitions_at_limits: bool = False

    @property
    def seats(self) -> int | None:
        return self.limits.seats

    @property
    def full(self) -> bool:
        return self.seats is not None and self.running >= self.seats


@dataclass(frozen=True)
class Queue:
    name: str
    workers: tuple[str, ...] = ()
    running: int = 0
    waiting: int = 0
    ready: int = 0
    oldest_due: datetime | None = None


@dataclass(frozen=True)
class Snapshot:
    now: datetime
    armed: list[str] | None
    deployment: str
    #: What to call the broker in a sentence.
    broker: str = "the broker"
    database: Condition = field(default_factory=Condition)
    lease: Lease | None = None
    beats: list[Node] = field(default_factory=list)
    workers: list[Node] = field(default_factory=list)
    #: Workers that are gone, the most recently seen first.
    departed: list[Node] = field(default_factory=list)
    lanes: dict[str, Lane] = field(default_factory=dict)
    queues: dict[str, Queue] = field(default_factory=dict)
    subjects: list[Subject] = field(default_factory=list)

    @property
    def owner(self) -> Lease | None:
        return self.lease if self.lease and self.lease.expires_at > self.now else None

    @cached_property
    def owning_beat(self) -> Node | None:
        return next((beat for beat in self.beats if self.owner and beat.pk == self.owner.node), None)

    def subject(self, key: str) -> Subject | None:
        """A link may name the periodic task's row, an entry that has since been given one, or a job's previous name."""
        kind, _, name = key.partition(":")
        if kind == "job":
            name = next((each.job for each in self.subjects if name in each.policy.previous_names), name)
            key = RunSummary.of_job(name)

        def stands_for(each: Subject) -> bool:
            return name == {"row": each.row_id and str(each.row_id), "entry": each.name, "job": each.job}.get(kind)

        exact = [each for each in self.subjects if each.key == key]
        return next(iter(exact or filter(stands_for, self.subjects)), None)

    @property
    def standbys(self) -> list[Node]:
        return [beat for beat in self.beats if beat is not self.owning_beat and beat.deployment == beat.owner]
