"""How many runs started, and how long they had waited, over the last hour and day.

Nothing is counted as runs go by, and no index has an attempt's time: either would cost every run. So this reads the
attempts themselves, and a bounded number of them:

- A run's id starts with the time it was made. Where few were made in a step, all their attempts are read by id.
- The rest are found by where they lie, since attempts that end together are stored together. Probes across the table
  find the stretches that were written lately. If those have too many pages, every nth is read, and counts n times.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import ceil
from uuid import UUID

from teei.jobs import db

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
STEPS = {HOUR: timedelta(minutes=1), DAY: timedelta(minutes=30)}
#: The most attempts of one step that are read by id; the most pages that are probed; and that are read for one period.
FEW, PROBES, PAGES = 300, 500, 500

SIZE = "SELECT pg_relation_size('teei_jobs_attempt') / current_setting('block_size')::int AS pages"

PROBE = """
SELECT page, (
    SELECT date_part('epoch', max(ended_at)) FROM teei_jobs_attempt
    WHERE ctid >= format('(%%s,0)', page)::tid AND ctid < format('(%%s,0)', page + 1)::tid
) AS written FROM generate_series(0, %(last)s, %(stretch)s) page
"""

MADE_IN_STEPS = """
SELECT NOT EXISTS (
    SELECT FROM teei_jobs_attempt WHERE run_id >= low AND run_id < high ORDER BY run_id OFFSET %(few)s
) AS few, (
    SELECT (ctid::text::point)[0]::bigint FROM teei_jobs_attempt
    WHERE run_id >= low AND run_id < high ORDER BY run_id LIMIT 1
) AS page
FROM unnest(%(lows)s::uuid[], %(highs)s::uuid[]) WITH ORDINALITY AS step (low, high, place) ORDER BY place
"""

# Only a first attempt's wait is taken: a lost attempt's successor keeps its due time. A backfill is due at its slot,
# which may be long before anyone asked for it, so a long wait counts from no earlier than the time in the run's id.
STARTED = """
WITH attempts AS (
    SELECT a.*, 1 AS weight FROM unnest(%(lows)s::uuid[], %(highs)s::uuid[], %(by_id)s::boolean[]) s (low, high, few),
    LATERAL (
        SELECT run_id, fence, due_at, started_at, outcome FROM teei_jobs_attempt
        WHERE run_id >= low AND run_id < high ORDER BY run_id LIMIT %(few)s
    ) a WHERE few
    UNION ALL
    SELECT a.*, %(nth)s FROM unnest(%(pages)s::bigint[]) page, LATERAL (
        SELECT run_id, fence, due_at, started_at, outcome FROM teei_jobs_attempt
        WHERE ctid >= format('(%%s,0)', page)::tid AND ctid < format('(%%s,0)', page + 1)::tid OFFSET 0
    ) a WHERE (%(by_id)s::boolean[])[width_bucket(run_id, %(edges)s::uuid[])] IS NOT TRUE
    UNION ALL
    SELECT run_id, fence, greatest(due_at, slot), claimed_at, '', 1 FROM teei_jobs_ticket WHERE claimed_at IS NOT NULL
), timed AS (
    SELECT run_id, fence, outcome, weight, date_part('epoch', started_at) AS at, date_part('epoch', due_at) AS due
    FROM attempts WHERE started_at >= to_timestamp(%(start)s) AND started_at <= %(now)s OFFSET 0
), waits AS (
    SELECT floor((at - %(start)s::float8) / %(step)s::float8)::int AS place, weight,
        outcome IN ('failed', 'timed_out', 'lost') AS failed,
        CASE WHEN fence = 1 THEN greatest(0, at - CASE WHEN at - due < 60 THEN due ELSE greatest(
            due, ('x' || encode(substr(uuid_send(run_id), 1, 6), 'hex'))::bit(48)::bigint / 1000::float8
        ) END) END AS wait
    FROM timed OFFSET 0
)
SELECT place, weight, count(*) AS started, count(*) FILTER (WHERE failed) AS failed,
    count(wait) AS waits, sum(wait) AS waited, max(wait) AS longest_wait
FROM waits GROUP BY place, weight
"""


@dataclass
class Step:
    """The attempts that started in it. Times are in seconds."""

    start: datetime
    started: int = 0
    failed: int = 0
    waits: int = 0
    waited: float = 0
    longest_wait: float | None = None

    @property
    def mean_wait(self) -> float | None:
        return self.waited / self.waits if self.waits else None


@dataclass(frozen=True)
class Period:
    length: timedelta
    #: Oldest first. The last is still under way.
    steps: list[Step]
    estimated: bool

    @property
    def step(self) -> timedelta:
        return STEPS[self.length]


def lately(now: datetime) -> list[Period]:
    """The last hour and the last day. Call within `one_instant`, or an attempt that ends may be counted twice."""
    table = _Table()
    return [_period(table, length, now) for length in STEPS]


class _Table:
    """The pages of the table of attempts, in stretches, each of which begins with a probed page."""

    def __init__(self) -> None:
        self.size: int = db.rows(SIZE)[0]["pages"]
        self.is_small = self.size <= PAGES
        self._stretch = max(1, ceil(self.size / PROBES))
        self._probes = [] if self.is_small else db.rows(PROBE, last=self.size - 1, stretch=self._stretch)

    def sample(self, since: float, known: list[int]) -> tuple[list[int], int]:
        """Every nth of the pages that were written since then, and n. Those near a `known` page are among them."""
        if self.is_small:
            return list(range(self.size)), 1
        hits = [probe["page"] for probe in self._probes if (probe["written"] or 0) >= since]
        near = {(page + side) // self._stretch for page in (*hits, *known, self.size - 1) for side in (-1, 0)} - {-1}
        nth = ceil(len(near) * self._stretch / PAGES)
        # Multiples of n, so that a refresh reads the same pages, and the plot holds still.
        firsts = [place * self._stretch for place in sorted(near)]
        return [page for at in firsts for page in range(at + -at % nth, min(at + self._stretch, self.size), nth)], nth


def _period(table: _Table, length: timedelta, now: datetime) -> Period:
    step = STEPS[length].total_seconds()
    start = (now.timestamp() // step + 1) * step - length.total_seconds()
    times = [start + place * step for place in range(length // STEPS[length] + 1)]
    edges = [UUID(int=int(time * 1000) << 80) for time in times]
    ranges = {"lows": edges[:-1], "highs": edges[1:], "few": FEW}
    made = db.rows(MADE_IN_STEPS, **ranges)
    by_id = [each["few"] for each in made]
    pages, nth = table.sample(start, [each["page"] for each in made if each["page"] is not None])
    found = db.rows(STARTED, **ranges, edges=edges, by_id=by_id, pages=pages, nth=nth, start=start, step=step, now=now)

    steps = [Step(datetime.fromtimestamp(time, UTC)) for time in times[:-1]]
    for row in found:
        its, weight = steps[row["place"]], row["weight"]
        its.started += weight * row["started"]
        its.failed += weight * row["failed"]
        if row["waits"]:
            its.waits += weight * row["waits"]
            its.waited += weight * row["waited"]
            its.longest_wait = max(its.longest_wait or 0, row["longest_wait"])
    is_counted = table.is_small or (all(by_id) and all(row["weight"] == 1 for row in found))
    return Period(length, steps, estimated=not is_counted)
