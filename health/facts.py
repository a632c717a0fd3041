"""What the database said at one instant. Verdicts are made from these values and nothing else."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from teei.jobs import timetable
from teei.jobs.models import Lease, Node, Pause
from teei.jobs.policy import Policy

#: Over how many runs the left-over of a periodic task's sweeps is compared.
TREND = 3


class Marks(NamedTuple):
    """The columns of a `Marker`. Only scheduled and enqueued runs write them."""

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
    last_undispatched: datetime | None = None
    last_stray: datetime | None = None
    strays: int = 0


class Work(NamedTuple):
    """A subject's runs that have not ended. Manual runs and backfills are not counted."""

    #: Due, and held by no live attempt.
    waiting: int = 0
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


class Retry(NamedTuple):
    """The run that has failed most often, and has attempts left."""

    strikes: int
    since: datetime
    outcome: str
    reason: str


class Dropped(NamedTuple):
    """The latest slots, if they were skipped for want of an owner or a worker."""

    slots: int
    first: datetime
    last: datetime


class Subject(NamedTuple):
    """What gets a verdict: a periodic task, or a job's enqueued runs."""

    key: str
    name: str
    policy: Policy
    queue: str
    periodic: bool = True
    cursor_id: int | None = None
    row_id: int | None = None
    #: JSON, and read only on demand: a healthy job's verdict does not need it.
    timing: str | None = None
    polled: bool = False
    pinned: bool = False
    retired: bool = False
    #: This process's CELERY_BEAT_SCHEDULE has an entry for it.
    declared: bool = False
    enabled: bool = True
    #: When a person disabled a row that its entry wants enabled.
    disabled_at: datetime | None = None
    #: A one-off that has had its slot.
    spent: bool = False
    problem: str = ""
    #: It owes no slot from before this: it was then created, enabled, mended, retimed or resumed.
    since: datetime | None = None
    next_due: datetime | None = None
    pause: Pause | None = None
    marker: Marks = Marks()
    work: Work = Work()
    retry: Retry | None = None
    dropped: Dropped | None = None
    #: What the sweeps of its last runs left over, oldest first.
    left_over: tuple[int, ...] = ()
    #: Runs that ended badly and that nobody has retried or settled, and the uncertain ones among them.
    unsettled: int = 0
    uncertain: int = 0

    @property
    def job(self) -> str:
        return self.policy.name

    @property
    def timetable(self) -> timetable.Timetable | None:
        return timetable.parse(json.loads(self.timing)) if self.timing else None


@dataclass(frozen=True)
class Lane:
    name: str
    seats: int
    running: int = 0
    waiting: int = 0
    oldest_due: datetime | None = None

    @property
    def full(self) -> bool:
        return self.running >= self.seats


@dataclass(frozen=True)
class Queue:
    name: str
    workers: tuple[str, ...] = ()
    running: int = 0
    waiting: int = 0
    oldest_due: datetime | None = None


@dataclass(frozen=True)
class Snapshot:
    now: datetime
    armed: list[str] | None
    deployment: str
    #: What to call the broker in a sentence.
    broker: str = "the broker"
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

    @property
    def standbys(self) -> list[Node]:
        return [beat for beat in self.beats if beat is not self.owning_beat and beat.deployment == beat.owner]
