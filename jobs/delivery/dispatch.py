"""Sends a message for each run that could start now. Any process may: marking a ticket as sent picks one sender."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import groupby
from typing import Any
from uuid import UUID

from kombu import Producer

from teei.jobs import conf, db, registry
from teei.jobs.compat import publishing
from teei.jobs.delivery.bell import BrokerDown, bell
from teei.jobs.delivery.messages import Message
from teei.jobs.ledger.claiming import UNPAUSED
from teei.jobs.ledger.ending import Ending, close
from teei.jobs.ledger.hold import Hold
from teei.jobs.models import Ended, Outcome, Ticket
from teei.jobs.text import summary

logger = logging.getLogger("jobs")

BATCH = 250

MARK_SENT = """
WITH chosen AS MATERIALIZED ({choice} FOR NO KEY UPDATE OF t SKIP LOCKED), marked AS (
    UPDATE teei_jobs_ticket t SET sent_at = statement_timestamp(), sends = t.sends + 1
    WHERE t.run_id = ANY(ARRAY(SELECT run_id FROM chosen))
    RETURNING t.run_id, t.job, t.queue, t.late_at, t.retries, t.due_at
)
SELECT t.run_id, t.job, t.queue, t.late_at, t.retries, r.options, r.arguments
FROM marked t, LATERAL (
    SELECT options, CASE WHEN cursor_id IS NOT NULL OR origin = 'manual' THEN arguments END AS arguments
    FROM teei_jobs_run WHERE id = t.run_id LIMIT 1
) r
ORDER BY t.due_at
"""

# Runs that may not overlap take turns: the one under way, then the oldest. A backfill yields to the schedule.
ITS_TURN = """(NOT t.exclusive OR t.started_at IS NOT NULL OR NOT EXISTS (
    SELECT FROM teei_jobs_ticket o WHERE o.cursor_id = t.cursor_id AND o.exclusive AND (
        o.started_at IS NOT NULL
        OR (o.origin = 'backfill', o.due_at, o.run_id) < (t.origin = 'backfill', t.due_at, t.run_id)
            AND o.due_at <= statement_timestamp() AND (t.origin <> 'manual' OR o.origin = 'manual')
    )
))"""

UNSENT = f"""
SELECT t.run_id FROM teei_jobs_ticket t
WHERE t.lane = %(lane)s AND t.sent_at IS NULL AND t.claimed_at IS NULL AND t.due_at <= statement_timestamp()
    AND coalesce(t.late_at > statement_timestamp(), true) AND {ITS_TURN} AND {UNPAUSED}
"""

SENT_IN_LANE = "FROM teei_jobs_ticket WHERE lane = %(lane)s AND lane <> '' AND sent_at IS NOT NULL"

# A seat is taken at the claim, so a run that no worker wants holds none. Its message keeps a seat for it for two
# seconds; then the next run is offered the seat, though never more runs of one job than there are seats.
SEND_IN_LANE = MARK_SENT.format(
    choice=f"""{UNSENT} AND t.job NOT IN (SELECT job {SENT_IN_LANE} GROUP BY job HAVING count(*) >= %(seats)s)
    ORDER BY t.due_at LIMIT greatest(0, %(seats)s
        - (SELECT count(*) FROM teei_jobs_ticket WHERE lane = %(lane)s AND seat IS NOT NULL)
        - (SELECT count(*) {SENT_IN_LANE} AND sends = 1 AND sent_at > statement_timestamp() - interval '2 s'))"""
)
SEND_ALL = MARK_SENT.format(choice=f"{UNSENT} ORDER BY t.due_at LIMIT {BATCH}")
SEND_OF_CURSOR = MARK_SENT.format(choice=f"{UNSENT} AND t.cursor_id = %(cursor)s ORDER BY t.due_at LIMIT 1")
SEND_ONE = MARK_SENT.format(choice=f"{UNSENT} AND t.run_id = %(run)s")


def offer(lane: str, *, run_id: UUID | None = None, cursor_id: int | None = None) -> int:
    """Send what could start in a lane. Outside lanes (""), the offer can be narrowed to a run or a periodic task."""
    if lane:
        return send(SEND_IN_LANE, lane=lane, seats=conf.seats(lane))
    sql = SEND_OF_CURSOR if cursor_id else SEND_ONE if run_id else SEND_ALL
    return send(sql, lane=lane, run=run_id, cursor=cursor_id)


def ring(lane: str, *, run_id: UUID | None = None, cursor_id: int | None = None) -> None:
    """Offer now what the owner would offer within a second. It is only a shortcut, so it never raises."""
    if conf.armed():
        with suppress(BrokerDown, *db.OUTAGE):
            offer(lane, run_id=run_id, cursor_id=cursor_id)


def send(marking: str, **params: Any) -> int:
    """Run a `MARK_SENT` statement, and publish its messages."""
    with bell.producer() as producer:
        messages = [Message(**row) for row in db.rows(marking, **params)]
        done = 0
        for batch in _batches(messages):
            try:
                _publish(batch, producer)
            except publishing.broker_errors(producer):
                # It may have arrived. That is harmless for a job, but a plain task's worker may not be ours.
                unsent = messages[done + _is_plain(batch[0]) :]
                Ticket.objects.filter(pk__in=[message.run_id for message in unsent]).update(sent_at=None, sends=0)
                raise
            done += len(batch)
        return done


def _is_plain(message: Message) -> bool:
    return registry.policy(message.job).plain


def _batches(messages: list[Message]) -> Iterator[list[Message]]:
    """Nobody knows how much of a failed batch arrived. So plain tasks go alone, and at most one is ever in doubt."""
    for _, together in groupby(messages, lambda message: message.run_id if _is_plain(message) else None):
        yield list(together)


def _publish(batch: list[Message], producer: Producer) -> None:
    """In one round trip. A message that cannot be made fails its run, and is left out."""
    with publishing.batch(producer) if len(batch) > 1 else nullcontext():
        for message in batch:
            policy = registry.policy(message.job)
            try:
                message.publish(producer, policy)
            except publishing.broker_errors(producer):
                raise
            except Exception as error:
                logger.exception("Run %s of %s cannot be sent.", message.run_id, message.job)
                close_unclaimed(message.run_id, Outcome.FAILED, f"Its message cannot be made: {summary(error)}")
            else:
                if not policy.watch:
                    close_unclaimed(message.run_id, Outcome.SENT, "")


def close_unclaimed(run_id: UUID, outcome: Outcome, reason: str) -> None:
    for ticket in Ticket.objects.filter(pk=run_id, claimed_at=None):
        close(Hold.of(ticket), Ending(Ended.FAILED, reason), outcome)
