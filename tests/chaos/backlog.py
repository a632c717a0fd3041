"""Tens of thousands of runs wait all through a trial, and every recovery has to pass them."""

from contextlib import suppress

import kombu
import redis
from amqp.exceptions import AMQPError

from teei.jobs import db
from tests.chaos import workload
from tests.chaos.database import despite_outages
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

MAKE_DUE = """
WITH head AS (
    SELECT greatest(min(due_at) - now(), '0') AS early FROM teei_jobs_ticket WHERE job = %(job)s
), moved AS (
    UPDATE teei_jobs_ticket SET due_at = due_at - early FROM head WHERE job = %(job)s AND early > '0'
    RETURNING run_id, due_at
)
UPDATE teei_jobs_run SET slot = due_at FROM moved WHERE id = run_id
"""


def _length(url):
    if url.startswith("redis"):
        with redis.Redis.from_url(url, socket_timeout=0.2, retry=None) as client:
            return client.llen("celery")
    with kombu.Connection(url, connect_timeout=0.2, transport_options={"read_timeout": 0.2}) as connection:
        connection.ensure_connection(max_retries=0)
        return connection.default_channel.queue_declare("celery", passive=True).message_count


class Backlog:
    def __init__(self, broker_url):
        self._broker_url = broker_url
        self._stored = self._left = self._longest = 0

    def fill(self, faults):
        """With copies of the one run that is there."""
        self._stored = AT_LEAST + FOR_EACH_FAULT * faults
        driver.multiply(workload.bulk, self._stored)

    def make_due(self):
        """For a backlog that was put off, because release 1's owner would have sent all of it to the broker."""
        despite_outages(lambda: db.rows(MAKE_DUE, job=workload.bulk.name))

    def look_at_the_queue(self):
        with suppress(redis.RedisError, AMQPError, OSError, kombu.exceptions.OperationalError):  # Down, or frozen.
            self._longest = max(self._longest, _length(self._broker_url))

    def withdraw_the_rest(self):
        self._left = len(db.rows(WITHDRAW, job=workload.bulk.name))

    def violations(self):
        if self._longest > LONGEST_QUEUE:
            yield f"the queue held {self._longest} messages"
        if self._stored and self._left < AT_LEAST / 2:
            yield f"only {self._left} runs had not been sent by the end"

    def __str__(self):
        return f"{self._stored} runs, of which {self._left} still waited at the end; the longest queue: {self._longest}"
