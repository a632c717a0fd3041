"""Tens of thousands of runs wait all through a trial, and every recovery has to pass them."""

from contextlib import suppress

import redis

from teei.jobs import db
from tests.chaos import workload
from tests.support import driver

AT_LEAST, FOR_EACH_FAULT = 30_000, 100
#: The workers take a few dozen runs a second. An outage of the database leaves all that was enqueued meanwhile.
LONGEST_QUEUE = 1000

# All that is behind the newest run to have started. An older one that is still waiting must end like any other.
WITHDRAW = """
WITH unreached AS (
    DELETE FROM teei_jobs_ticket WHERE job = %(job)s AND fence = 0 AND sent_at IS NULL AND due_at > (
        SELECT coalesce(max(slot), '-infinity') FROM teei_jobs_run WHERE job = %(job)s AND outcome IS NOT NULL
    )
    RETURNING run_id
)
DELETE FROM teei_jobs_run WHERE id IN (TABLE unreached) RETURNING 1
"""


class Backlog:
    def __init__(self, redis_url):
        self._redis = redis.Redis.from_url(redis_url, socket_timeout=0.2, retry=None)
        self._stored = self._left = self._longest = 0

    def fill(self, faults):
        self._stored = AT_LEAST + FOR_EACH_FAULT * faults
        driver.store(workload.bulk, 1)
        driver.multiply(workload.bulk, self._stored)

    def look_at_the_queue(self):
        with suppress(redis.RedisError):  # It may be down, or frozen.
            self._longest = max(self._longest, self._redis.llen("celery"))

    def withdraw_the_rest(self):
        self._left = len(db.rows(WITHDRAW, job=workload.bulk.name))

    def violations(self):
        if self._longest > LONGEST_QUEUE:
            yield f"the queue held {self._longest} messages"
        if self._left < AT_LEAST / 2:
            yield f"only {self._left} runs had not been sent by the end"

    def __str__(self):
        return f"{self._stored} runs, of which {self._left} still waited at the end; the longest queue: {self._longest}"
