"""Replaces messages that were lost: with a killed worker, with Redis, or by a worker that did not know the task."""

from collections import defaultdict
from datetime import datetime

from teei.jobs import db, registry
from teei.jobs.delivery import dispatch
from teei.jobs.delivery.bell import bell
from teei.jobs.models import Node, Outcome, Ticket

# A queue is first in, first out. So if it is shorter than the number of runs sent to it and still unclaimed, the
# oldest of those have left it. A queue that is merely slow, or that nobody consumes, is long enough, and gets nothing.
# Each copy lengthens the queue, which bounds the copies made for messages that a busy worker has only prefetched.
MISSING = dispatch.MARK_SENT.format(
    choice=f"""
    SELECT t.run_id FROM teei_jobs_ticket t
    WHERE t.run_id = ANY(ARRAY(
        SELECT run_id FROM teei_jobs_ticket WHERE queue = %(queue)s AND sent_at <= %(now)s ORDER BY sent_at
        LIMIT greatest(0, (SELECT count(*) FROM teei_jobs_ticket WHERE queue = %(queue)s AND sent_at <= %(now)s)
            - %(depth)s)
    ))
    AND t.job = ANY(%(accepted)s) AND t.sent_at < %(now)s - least(3 * greatest(t.sends, 1), 9) * interval '1 s'
    ORDER BY t.sent_at LIMIT {dispatch.BATCH * 4}"""
)

# Other traffic can keep a queue long and so hide a loss. A few of the oldest runs are sent again, ever more rarely.
STUCK = dispatch.MARK_SENT.format(
    choice="""
    SELECT t.run_id FROM teei_jobs_ticket t
    WHERE t.queue = %(queue)s AND t.job = ANY(%(accepted)s) AND t.sent_at < %(now)s - interval '30 s'
        AND t.sent_at < %(now)s - 30 * 2 ^ least(t.sends - 1, 5) * interval '1 s'
    ORDER BY t.sent_at LIMIT 10"""
)
STUCK_EVERY = 30

QUEUES_WITH_OLD_MESSAGES = """
WITH RECURSIVE oldest AS (
    (SELECT queue, sent_at FROM teei_jobs_ticket WHERE sent_at IS NOT NULL ORDER BY queue, sent_at LIMIT 1)
    UNION ALL
    SELECT next.* FROM oldest, LATERAL (
        SELECT queue, sent_at FROM teei_jobs_ticket WHERE sent_at IS NOT NULL AND queue > oldest.queue
        ORDER BY queue, sent_at LIMIT 1
    ) next
)
SELECT queue FROM oldest WHERE sent_at < %(now)s - interval '3 s'
"""


def resend(now: datetime, *, stuck_too: bool = False) -> int:
    """Only what a live worker of ours would accept is sent again: anyone else would run it again, or drop it again."""
    queues = [row["queue"] for row in db.rows(QUEUES_WITH_OLD_MESSAGES, now=now)]
    accepted = _accepted(now) if queues else {}
    sent = 0
    for queue in queues:
        if names := [name for name in accepted.get(queue, ()) if registry.policy(name).watch]:
            sent += dispatch.send(MISSING, queue=queue, now=now, accepted=names, depth=bell.depth(queue))
            if stuck_too:
                sent += dispatch.send(STUCK, queue=queue, now=now, accepted=names)
    return sent


def close_doubtful(unwatched: list[str], sent_before: datetime) -> None:
    """An unwatched task is sent at most once, so one whose sender failed half way can only be reported."""
    for ticket in Ticket.objects.filter(job__in=unwatched, sent_at__lt=sent_before):
        dispatch.close_unclaimed(ticket.pk, Outcome.UNDISPATCHED, "Sending failed; the message may not have arrived.")


def _accepted(now: datetime) -> dict[str, set[str]]:
    accepted: dict[str, set[str]] = defaultdict(set)
    for worker in Node.alive(now).filter(kind=Node.Kind.WORKER):
        for queue in worker.queues:
            accepted[queue] |= set(worker.tasks) - set(worker.refused)
    return accepted
