"""Finds the messages that were lost, and hands their runs back to admission. A copy needs evidence.

A message is lost for certain if the worker that had fetched it is dead or silent, or if the broker has lost its data.
It is a suspect if its queue is too short to hold it, or if workers have read past it. A suspect is lost if it still is
one once every worker of its queue has reported again, and none of them has it. Just after a worker's death nobody
waits for that, since what it fetched in its last second is in no report.
"""

import json
import math
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from uuid import UUID

from django.db.models import Q

from teei.jobs import conf, db
from teei.jobs.db.bookmarks import Bookmarks
from teei.jobs.delivery import admission
from teei.jobs.delivery.broker import broker
from teei.jobs.ledger.finish import finish_waiting
from teei.jobs.models import Node, RunOutcome, Ticket
from teei.jobs.policies import registry

MARK = "teei.mark"
BACKSTOP_EVERY = timedelta(seconds=30)
#: A worker takes a moment between listing what it holds and having that stored.
REPORT_TAKES = timedelta(seconds=0.5)
#: If we could not look for this long, workers may not have been able to report either.
BLIND_SPOT = timedelta(seconds=5)
JUST_DIED = timedelta(seconds=2)

# A queue is first in, first out. So if it is shorter than the number of messages that no live worker has, the oldest
# of those have left it. If it is longer, other traffic may be hiding a loss: then, for the backstop, a few of the
# oldest are picked, ever more rarely. Only what a live worker of ours would accept is of interest: anyone else would
# run it again, or drop it again.
MISSING = """
WITH at_large AS (
    SELECT run_id, job, sent_at, sends, row_number() OVER (ORDER BY sent_at, due_at) AS place, count(*) OVER () AS total
    FROM teei_jobs_ticket
    WHERE queue = %(queue)s AND sent_at BETWEEN %(oldest)s::timestamptz AND %(now)s
        AND send_error = '' AND run_id <> ALL(%(held)s::uuid[])
), judged AS (
    SELECT run_id, sent_at, sends, CASE
        WHEN sent_at <= %(emptied_at)s OR sent_at < (%(orphans)s::jsonb ->> run_id::text)::timestamptz THEN 'lost'
        -- An exchange may deliver to a queue whose name we could only guess.
        WHEN place <= total - %(depth)s AND (%(has_workers)s OR (
            SELECT coalesce(context, options::text, '') NOT LIKE '%%"exchange"%%' FROM teei_jobs_run WHERE id = run_id
        )) THEN 'suspect'
        WHEN sent_at < to_timestamp(%(passed)s) AND (
            SELECT coalesce(context, options::text, '') NOT LIKE '%%"priority"%%' FROM teei_jobs_run WHERE id = run_id
        ) THEN 'suspect'
        WHEN %(backstop)s AND total < %(depth)s
            AND sent_at < %(now)s - 30 * 2 ^ least(greatest(sends - 1, 0), 5) * interval '1 s' THEN 'hidden'
    END AS evidence
    FROM at_large WHERE job = ANY(%(accepted)s)
)
SELECT run_id, sent_at, evidence, sent_at < %(now)s - least(3 * greatest(sends, 1), 9) * interval '1 s' AS is_old
FROM judged WHERE evidence IS NOT NULL ORDER BY sent_at LIMIT 5000
"""

# Only if nobody has sent it since it was judged. What the backstop picks must not wait for room that it fills itself.
TAKE_BACK = """
WITH lost AS (
    SELECT * FROM unnest(%(runs)s::uuid[], %(sent)s::timestamptz[], %(urgent)s::boolean[]) AS lost (id, sent_at, urgent)
), locked AS MATERIALIZED (
    SELECT t.run_id, lost.urgent FROM lost JOIN teei_jobs_ticket t ON t.run_id = lost.id AND t.sent_at = lost.sent_at
    WHERE t.run_id = ANY(%(runs)s::uuid[]) FOR NO KEY UPDATE OF t SKIP LOCKED
)
UPDATE teei_jobs_ticket t SET sent_at = NULL, urgent = t.urgent OR locked.urgent
FROM locked WHERE t.run_id = locked.run_id AND t.run_id = ANY(%(runs)s::uuid[]) RETURNING 1
"""

# The coalesce keeps the planner off the index of all that was sent, which a held snapshot fills with ended runs.
TRY_UNSENDABLE_AGAIN = """
UPDATE teei_jobs_ticket SET sent_at = NULL WHERE run_id = ANY(ARRAY(
    SELECT run_id FROM teei_jobs_ticket
    WHERE send_error <> '' AND job <> ALL(%(stuck)s::text[])
        AND coalesce(sent_at, 'infinity') < %(now)s - least(2 ^ least(sends, 5), 30) * interval '1 s'
    ORDER BY sent_at LIMIT 500 FOR NO KEY UPDATE SKIP LOCKED
))
"""


class Losses:
    """One process's memory of what it suspects."""

    def __init__(self) -> None:
        self._suspects: dict[tuple[UUID, datetime], datetime] = {}
        self._sent = Bookmarks("queues")
        self._looked_at: datetime | None = None
        self._trust_reports_at = self._backstop_at = self._emptied_at = datetime.min.replace(tzinfo=UTC)

    def look(self, now: datetime, only_queues: Collection[str] | None = None, *, reads_mark: bool = True) -> int:
        """Returns how many runs it handed back."""
        if reads_mark and not broker.keeps(MARK) and self._looked_at:
            self._emptied_at = now
        if self._looked_at and now - self._looked_at > BLIND_SPOT:
            self._trust_reports_at = now + timedelta(seconds=Node.REPORT_EVERY)
        self._looked_at = now
        self._sent.look()
        queues = [
            queue for queue, oldest in self._sent.earliest("queues").items() if oldest < now - timedelta(seconds=1)
        ]
        queues = [queue for queue in queues if only_queues is None or queue in only_queues]
        if backstop := now >= self._backstop_at:
            self._backstop_at = now + BACKSTOP_EVERY
        suspects, self._suspects = self._suspects, {}
        recent = Node.objects.filter(kind=Node.Kind.WORKER, last_seen__gt=now - timedelta(minutes=1))
        workers = list(recent.filter(Q(stopped=False) | Q(died_at__isnull=False))) if queues else []
        return sum(self._look_at(queue, workers, now, suspects, backstop) for queue in queues)

    def _look_at(
        self,
        queue: str,
        workers: list[Node],
        now: datetime,
        suspects: dict[tuple[UUID, datetime], datetime],
        backstop: bool,
    ) -> int:
        silent_since = now - timedelta(seconds=admission.SILENT_AFTER)
        its = [worker for worker in workers if _may_fetch(worker, queue)]
        live = [worker for worker in its if worker.last_seen > silent_since and not worker.died_at]
        known = {name for worker in live for name in set(worker.tasks) - set(worker.refused)}
        # With no worker, a job still needs a message to scale up on. A plain task's may have gone to a stranger.
        accepted = [name for name in (known if live else registry.jobs()) if registry.policy(name).watch]
        if not accepted or now < self._trust_reports_at:
            return 0
        orphans = {run: str(worker.last_seen) for worker in its if worker not in live for run in worker.holds or ()}
        missing = db.rows(
            MISSING,
            queue=queue,
            oldest=self._sent.starts("queues")[queue],
            now=now,
            accepted=accepted,
            held=[run for worker in live for run in worker.holds or ()],
            orphans=json.dumps(orphans),
            emptied_at=self._emptied_at,
            depth=_depth(queue, live),
            passed=admission.passed(worker.demand for worker in live if worker.demand).get(queue, 0),
            backstop=backstop and bool(live),
            has_workers=bool(live),
        )
        all_reported_at = min((worker.last_seen - REPORT_TAKES for worker in live), default=now)
        deaths = [worker.died_at for worker in its if worker.died_at and worker.died_at > now - JUST_DIED]
        lost = [row for row in missing if row["evidence"] == "hidden"][:10]
        for row in missing:
            if row["evidence"] == "suspect" and any(row["sent_at"] < death - Node.CHALLENGE for death in deaths):
                lost.append(row)
            elif row["evidence"] == "suspect":
                key = row["run_id"], row["sent_at"]
                since = self._suspects[key] = suspects.get(key, now)
                if since < all_reported_at and since < now and row["is_old"]:
                    lost.append(row)
            elif row["evidence"] == "lost":
                lost.append(row)
        if not lost:
            return 0
        runs, sent = [row["run_id"] for row in lost], [row["sent_at"] for row in lost]
        return len(db.rows(TAKE_BACK, runs=runs, sent=sent, urgent=[row["evidence"] == "hidden" for row in lost]))


def _may_fetch(worker: Node, queue: str) -> bool:
    """Release 1 may store no queue. Behind an exchange we may store a guess, by which a worker says what it fetched."""
    return not queue or queue in worker.queues or queue in (worker.demand["reached"] if worker.demand else ())


def _depth(queue: str, live: list[Node]) -> float:
    """A message whose queue is not known may be in any that such a worker consumes."""
    queues = {queue, *(name for worker in live if queue not in worker.queues for name in worker.queues)} - {""}
    return sum(map(broker.depth, queues)) if queues else math.inf


def try_unsendable_again(now: datetime, stuck: Collection[str] = ()) -> None:
    db.rows(TRY_UNSENDABLE_AGAIN, now=now, stuck=list(stuck))


def close_doubtful(now: datetime) -> None:
    """An unwatched task is sent at most once, so one whose sender failed half way can only be reported."""
    if unwatched := [name for name in conf.tasks() if not registry.policy(name).watch]:
        for ticket in Ticket.objects.filter(job__in=unwatched, send_error="", sent_at__lt=now - BACKSTOP_EVERY):
            finish_waiting(ticket.pk, RunOutcome.UNDISPATCHED, "Sending failed; the message may not have arrived.")
