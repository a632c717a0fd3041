"""Which waiting runs are sent next. Every sender asks here; db/functions/admit_v1.sql applies these rules.

- A slot that is due, a run that a person started and a lost run are urgent, and go at once.
- Any other run is backlog. On each queue a job may have a window of messages, about as many as workers took of it in
  the last second, plus its share of what they prefetch. A queue is first in, first out, so jobs take turns.
- A lane sends its oldest runs, as far as its free seats and its rate allow. Its partitions take turns.
- Among a job's runs, and a lane's, a higher priority goes first.
"""

import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypedDict
from uuid import UUID

from teei.jobs import db
from teei.jobs.db.bookmarks import Bookmarks
from teei.jobs.delivery import stops
from teei.jobs.delivery.messages import Message
from teei.jobs.ledger import children
from teei.jobs.policies import lanes

#: The most messages of a backlog in one queue, beyond what its workers prefetch.
LONGEST_QUEUE = 3000
#: What a queue with no worker gets, so that there is something to scale up on and to start with.
WITHOUT_WORKERS = 16
#: For each process of a worker of release 1, which reports no pace and tops nothing up.
FOR_RELEASE_1 = 64
#: Senders race, so a message may be queued behind one that was sent up to this many seconds after it.
DISORDER = 2
#: A worker that has not reported for this many seconds is taken to have lost what it had fetched.
SILENT_AFTER = 8
READ_EVERY = 1.0
#: A high rate opens again at every moment. A sender lets that add up for this many seconds.
SHORTEST_PAUSE = 0.01

ADMIT = """
SELECT * FROM teei_jobs_admit_v1(
    %(prefix)s, %(limits)s::jsonb, %(most)s::int, %(enqueued_only)s, %(queues)s::text[], %(not_jobs)s::text[],
    %(starts)s::jsonb
)"""

WORKERS = """
SELECT id, queues::text, concurrency, demand::text FROM teei_jobs_node
WHERE kind = 'worker' AND NOT stopped AND last_seen > statement_timestamp() - %(silent_after)s * interval '1 s'
"""

WAKE = "SELECT count(teei_jobs_wake_v1(id)) FROM unnest(%(cursors)s::bigint[]) id"

WHAT_ELSE_WAITS = """
SELECT (SELECT waits_for FROM teei_jobs_ticket WHERE waits_for IS NOT NULL ORDER BY waits_for LIMIT 1) IS NOT NULL
        OR EXISTS (SELECT FROM teei_jobs_stop) AS flows,
    (SELECT debounce FROM teei_jobs_ticket WHERE debounce IS NOT NULL AND parked ORDER BY debounce LIMIT 1) AS debounced
"""

WAKE_DEBOUNCED = """
UPDATE teei_jobs_ticket SET parked = false WHERE run_id = ANY(ARRAY(
    SELECT t.run_id FROM teei_jobs_ticket t, teei_jobs_state_v1(t, statement_timestamp()) s
    WHERE t.debounce IS NOT NULL AND t.parked AND s.obstacle IS NULL FOR NO KEY UPDATE OF t SKIP LOCKED
))"""

# A lane's rate may have opened while its runs were being sent, so that is counted from the look before.
NEXT_OPENING = """
SELECT extract(epoch FROM least((
    SELECT min(a.opens_at) FROM jsonb_each(%(rates)s::jsonb) r, teei_jobs_allowance_v1(r.key, '', r.value, %(since)s) a
), (
    SELECT min(u.at) FROM unnest(%(streams)s::text[]) s (name), LATERAL (
        SELECT at FROM teei_jobs_turn WHERE stream = s.name AND at > statement_timestamp() ORDER BY at LIMIT 1
    ) u
)) - statement_timestamp())::float8 AS wait
"""


class Demand(TypedDict):
    """What one worker reports."""

    prefetch: int
    #: By queue and job, the messages that it fetched in the last second.
    pace: dict[str, dict[str, int]]
    #: By queue, when the newest message that it has fetched was sent. One with a priority says nothing of the order.
    reached: dict[str, float]


class Fleet:
    """The live workers' demands, read at most once a second."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._workers: dict[UUID, tuple[list[str], Demand]] = {}
        self._read_at = -READ_EVERY

    def limits(self, own: Mapping[UUID, tuple[list[str], Demand]]) -> dict[str, Any]:
        """A worker that asks knows its `own` demand better than its last report does."""
        if time.monotonic() - self._read_at >= READ_EVERY:
            self._workers = {row["id"]: _worker(row) for row in db.rows(WORKERS, silent_after=SILENT_AFTER)}
            self._read_at = time.monotonic()
        workers = {**self._workers, **own}.values()
        floors: Counter[str] = Counter()
        paces: dict[str, Counter[str]] = defaultdict(Counter)
        for queues, demand in workers:
            floors.update(dict.fromkeys(queues, demand["prefetch"]))
            for queue, by_job in demand["pace"].items():
                paces[queue].update(by_job)
        return {
            "lanes": {name: limits.terms for name, limits in lanes.declared().items()},
            "unknown_lane": lanes.UNKNOWN.terms,
            "floor": WITHOUT_WORKERS,
            "floors": floors,
            "windows": {queue: windows(by_job) for queue, by_job in paces.items()},
            "passed": passed(demand for _, demand in workers),
        }


fleet = Fleet()


class Heads(Bookmarks):
    """Where one sender last found the first run of each stream."""

    def __init__(self) -> None:
        super().__init__("streams")

    def any_is_due(self) -> bool:
        """Look again."""
        self.look()
        return self.has_any_by(self.now, "streams")

    def until_more(self, *, has_sent: bool) -> float:
        """Seconds until the clock alone lets another run be sent: one falls due, or a rate allows it."""
        since = self.now
        if has_sent:
            self.look()
        waits = {stream: (at - self.now).total_seconds() for stream, at in self.earliest("streams").items()}
        soonest = min((wait for wait in waits.values() if wait > 0), default=math.inf)
        due = {stream: stream.partition("\x1f")[0] for stream, wait in waits.items() if wait <= 0}
        if streams := [stream for stream, lane in due.items() if lane]:
            rates = {lane: rate for lane in due.values() if (rate := lanes.of(lane).rate)}
            (opening,) = db.rows(NEXT_OPENING, rates=json.dumps(rates), streams=streams, since=since)
            if opening["wait"] is not None:
                return min(soonest, max(opening["wait"], SHORTEST_PAUSE))
        return soonest


class Parked(Bookmarks):
    """Runs that wait for others: those that are parked, parents, and runs that are being stopped."""

    def __init__(self) -> None:
        super().__init__("parked")
        self._repaired_to = children.FIRST

    def wake(self) -> None:
        """A run's end wakes the next in line. This is for a pause that ended, a lost race, and workers of release 1."""
        self.look()
        if cursors := self.starts("parked"):
            db.rows(WAKE, cursors=sorted(map(int, cursors)))
        (waiting,) = db.call(WHAT_ELSE_WAITS)
        if waiting["debounced"]:
            db.rows(WAKE_DEBOUNCED)
        if waiting["flows"]:
            self._repaired_to = children.repair_wake_ups(self._repaired_to)
            stops.carry_out(batches=1)


def _worker(row: dict[str, Any]) -> tuple[list[str], Demand]:
    unreported = Demand(prefetch=FOR_RELEASE_1 * max(row["concurrency"], 1), pace={}, reached={})
    return json.loads(row["queues"]), json.loads(row["demand"]) if row["demand"] else unreported


def windows(pace: Mapping[str, int]) -> dict[str, int]:
    """Share one second of a queue's work equally, except that no job gets over twice what it has just had.

    So a job's window doubles as its runs prove short, and long ones cannot fill a queue that was sized for short ones.
    """
    left, shared = min(sum(pace.values()), LONGEST_QUEUE), {}
    for place, job in enumerate(sorted(pace, key=pace.__getitem__)):
        shared[job] = min(2 * pace[job], left // (len(pace) - place))
        left -= shared[job]
    return shared


def passed(demands: Iterable[Demand]) -> dict[str, float]:
    """By queue, the time up to which workers have read it. An older message is no longer there, and stops counting."""
    found: dict[str, float] = {}
    for demand in demands:
        for queue, sent_at in demand["reached"].items():
            found[queue] = max(found.get(queue, 0), sent_at - DISORDER)
    return found


def admit(
    most: int,
    *,
    lane: str | None = None,
    job: str | None = None,
    queue: str | None = None,
    queues: Collection[str] | None = None,
    not_jobs: Collection[str] = (),
    enqueued_only: bool = False,
    own: Mapping[UUID, tuple[list[str], Demand]] = {},
    heads: Heads | None = None,
) -> list[Message]:
    """Mark runs as sent, `most` for each job or lane, and return their messages.

    A `job` goes with its `lane`, and a `queue` with both. Unlike `queues`, these spare it a look at any other stream.
    Those who ask often give their `heads`, having just looked at them.
    """
    found = db.rows(
        ADMIT,
        prefix="".join(f"{part}\x1f" for part in (lane, job, queue) if part is not None),
        limits=json.dumps(fleet.limits(own)),
        most=most,
        enqueued_only=enqueued_only,
        queues=None if queues is None else list(queues),
        not_jobs=list(not_jobs),
        starts=json.dumps(heads.starts("streams")) if heads else None,
    )
    return _in_turns([Message(**row) for row in found])


def _in_turns(messages: list[Message]) -> list[Message]:
    places: Counter[str] = Counter()

    def turn(message: Message) -> tuple[bool, int]:
        places[message.job] += 1
        return not message.urgent, places[message.job]

    return sorted(messages, key=turn)
