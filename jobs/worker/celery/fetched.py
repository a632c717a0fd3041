"""What a worker's main process has fetched: the evidence against a copy, and the measure of how much to send."""

import time
from collections import Counter, defaultdict, deque
from typing import Any, NamedTuple
from weakref import ref

from teei.jobs.compat import tracing
from teei.jobs.delivery.admission import Demand
from teei.jobs.delivery.messages import RUN_HEADER, SENT_HEADER
from teei.jobs.worker import process

#: A worker that prefetches without limit is given as much as one with Celery's default.
USUAL_MULTIPLIER = 4


class Fetch(NamedTuple):
    at: float
    connection: int
    request: "ref[Any]"
    run: str
    job: str
    queue: str
    sent_at: float
    task_id: str


class Fetched:
    """The consumer's thread only appends. All else is for the reporter's."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._new: deque[Fetch] = deque()
        self._held: list[Fetch] = []
        self._recent: deque[Fetch] = deque()
        self._reached: dict[str, float] = {}

    def note(self, request: Any) -> bool:
        """Returns whether a quarter of a second's worth has gone, so that it is time to send more."""
        headers = request.request_dict
        queue, sent_at = headers.get(SENT_HEADER) or ("", 0)
        in_order = not request.delivery_info.get("priority")
        fetch = (
            self._consumer.restart_count,
            ref(request),
            headers[RUN_HEADER],
            request.name,
            queue,
            sent_at * in_order,
            request.id,
        )
        self._new.append(Fetch(time.monotonic(), *fetch))
        return 4 * len(self._new) > len(self._recent)

    def catch_up(self) -> None:
        while self._new:
            fetch = self._new.popleft()
            self._held.append(fetch)
            self._recent.append(fetch)
            self._reached[fetch.queue] = max(self._reached.get(fetch.queue, 0), fetch.sent_at)
        while self._recent and self._recent[0].at < time.monotonic() - 1:
            self._recent.popleft()
        connection = self._consumer.restart_count
        self._held = [
            f for f in self._held if tracing.is_in_hand(f.request, same_connection=f.connection == connection)
        ]

    @property
    def is_flowing(self) -> bool:
        return bool(self._recent)

    @property
    def holds(self) -> list[str]:
        return [fetch.run for fetch in self._held]

    def running_for(self, seconds: float) -> list[tuple[Fetch, int]]:
        """Those that the pool started at least that long ago, each with the id of its process."""
        requests, latest = ((fetch, fetch.request()) for fetch in self._held), time.time() - seconds
        return [
            (fetch, r.worker_pid) for fetch, r in requests if r and r.worker_pid and (r.time_start or latest) < latest
        ]

    @property
    def demand(self) -> Demand:
        pace: dict[str, dict[str, int]] = defaultdict(Counter)
        for fetch in self._recent:
            pace[fetch.queue][fetch.job] += 1
        # With --autoscale the pool grows only as far as there are messages.
        forked = 0 if process.is_stopping() else self._consumer.pool.num_processes  # A stopped pool cannot say.
        processes = max(self._consumer.controller.max_concurrency or 1, forked)
        prefetch = processes * (self._consumer.prefetch_multiplier or USUAL_MULTIPLIER)
        return Demand(prefetch=prefetch, pace=pace, reached=dict(self._reached))
