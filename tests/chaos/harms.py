"""What the trial did to whom and when, and which of that entitles the engine to give an attempt up."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.chaos.series import Fault

LEASE = timedelta(seconds=10)
#: A lease is renewed four times in its length. So it outlasts this much silence, with room for a slow renewal.
SHORT_SILENCE = LEASE / 2
#: How long a process may take to renew, once it is thawed or its link is back.
WAKING = timedelta(seconds=4)
#: A claim that was on its way can commit after its sender has died.
IN_FLIGHT = timedelta(seconds=1)
NEVER = datetime.max.replace(tzinfo=UTC) - LEASE

KILLED, STOPPED = "killed", "told to stop at once"
FROZEN, CUT_OFF = "frozen", "cut off from the database"
#: Neither is a reason to lose an attempt: a new connection can be made, or else nobody can make one.
DISCONNECTED, OUTAGE = "disconnected", "database outage"
OLD_OWNER = "release 1's beats"


def now():
    """The servers run on this machine, so this is the database's clock too, even while the database is down."""
    return datetime.now(UTC)


@dataclass(eq=False)
class Strike:
    """A fault as it happened."""

    fault: Fault
    #: The name that its target has in the stored rows, if it is a beat or a worker.
    victim: str | None
    began: datetime = field(default_factory=now)
    ended: datetime = NEVER


@dataclass
class Harm:
    how: str
    #: A stored name, or None for everyone.
    victim: str | None
    #: One child of that worker, or None for all of them.
    pid: int | None = None
    began: datetime = field(default_factory=now)
    ended: datetime = NEVER
    strike: Strike | None = None

    def __str__(self):
        whom = f"process {self.pid} " if self.pid else ""
        until = f" to {self.ended:%T}" if self.ended < NEVER else ""
        return f"{whom}{self.how} {self.began:%T}{until}" + (f" ({self.strike.fault.kind})" if self.strike else "")


class Process(NamedTuple):
    pid: int
    is_old: bool = False


def around(attempt, harms):
    """All that befell its worker or the database before it ended, and might still have told."""
    return [
        harm
        for harm in harms
        if harm.victim in (None, attempt.worker)
        and harm.began < attempt.ended_at
        and harm.ended > attempt.started_at - LEASE
    ]


def cause(attempt, process, harms):
    """The first harm by which its process was dead, or unable to renew, when the attempt ended. None if there is none.

    With no `process` it never began, and any child of the worker may have sent the claim.
    """
    near = around(attempt, harms)
    outages = [harm for harm in near if harm.how in (DISCONNECTED, OUTAGE, CUT_OFF)]
    # A server that is frozen holds a claim for as long.
    stalls = [harm.began for harm in outages if harm.began < attempt.started_at < harm.ended + IN_FLIGHT]
    sent_after = min([attempt.started_at, *stalls]) - IN_FLIGHT

    def explains(harm):
        if harm.pid and process and harm.pid != process.pid:
            return False
        if harm.how in (KILLED, STOPPED):
            return bool(process) or not harm.pid or harm.began > sent_after
        if harm.how not in (FROZEN, CUT_OFF) or attempt.ended_at > harm.ended + WAKING:
            return False
        # One that has also lost its session cannot answer for it, and looks dead sooner.
        has_no_session = any(other is not harm and other.ended > harm.began - WAKING for other in outages)
        return has_no_session or min(harm.ended, attempt.ended_at) - harm.began >= SHORT_SILENCE

    return min(filter(explains, near), key=lambda harm: harm.began, default=None)


def is_release_1s(attempt, process, harms):
    """Its workers and its owner do lose attempts to an outage, and a silent connection hangs them for good."""
    near = {harm.how for harm in around(attempt, harms)}
    was_stranded = any(harm.how == DISCONNECTED and harm.victim == attempt.worker for harm in harms)
    is_old = process.is_old if process else attempt.worker.startswith("old-")
    return (is_old or OLD_OWNER in near) and (bool(near & {DISCONNECTED, OUTAGE, CUT_OFF}) or (is_old and was_stranded))
