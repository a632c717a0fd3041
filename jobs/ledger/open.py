"""A run begins: a row of history and its ticket, in one statement."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import IntegrityError

from teei.jobs import db
from teei.jobs.ledger import children
from teei.jobs.ledger.kin import kin
from teei.jobs.models import Child, Cursor, Origin, Run, RunOutcome, Ticket
from teei.jobs.models.base import NO_ARGUMENTS
from teei.jobs.models.runs import run_id
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.policies.routing import chosen_queue, expected_queue

MOST_TRIES = 10

OPEN = "SELECT teei_jobs_open_v1(%(runs)s) AS run_id"

# Enqueued runs that differ only in their ids, arguments and keys. What they share is read once.
OPEN_ALIKE = """
WITH alike AS MATERIALIZED (
    SELECT *, coalesce(slot, statement_timestamp() + delay * interval '1 s') AS nominal,
        coalesce((SELECT root FROM teei_jobs_alias WHERE name = alike.job), job) AS root
    FROM json_to_record(%(alike)s::json) AS alike (
        job text, parent_id uuid, slot timestamptz, zone text, options jsonb, context text, queue text, lane text,
        "group" text, deployment text, delay float8, max_late float8, grace float8, partition text, priority smallint,
        kin uuid
    )
), new AS (
    SELECT * FROM json_to_recordset(%(runs)s::json) AS new (id uuid, arguments text, digest uuid, key text)
), keyed AS (
    INSERT INTO teei_jobs_key (job, digest, run_id, created_at)
    SELECT root, digest, id, statement_timestamp() FROM alike, new WHERE digest IS NOT NULL ORDER BY digest, id
    ON CONFLICT DO NOTHING RETURNING run_id
), opened AS (
    INSERT INTO teei_jobs_run (
        id, job, parent_id, origin, slot, zone, key, arguments, options, context, partition, priority, created_at
    )
    SELECT id, job, parent_id, 'enqueue', nominal, zone, key, arguments, options, context, partition, priority,
        statement_timestamp()
    FROM alike, new WHERE digest IS NULL OR id IN (TABLE keyed)
    RETURNING id
), ticketed AS (
    INSERT INTO teei_jobs_ticket (
        run_id, job, origin, slot, queue, lane, "group", deployment, exclusive, partition, priority,
        kin, due_at, late_at, answer_by
    )
    SELECT id, job, 'enqueue', nominal, queue, lane, "group", deployment, false, partition, priority, kin, nominal,
        nominal + max_late * interval '1 s', greatest(nominal, statement_timestamp()) + grace * interval '1 s'
    FROM alike, opened
)
SELECT id FROM new WHERE digest IS NOT NULL AND id NOT IN (TABLE keyed)
"""

# The lock holds off a claim until the new arguments are committed, and nothing else that may happen to a waiting run.
DEBOUNCE = """
UPDATE teei_jobs_run SET arguments = %(arguments)s, context = %(context)s
WHERE id = (
    SELECT run_id FROM teei_jobs_ticket
    WHERE debounce = %(debounce)s AND started_at IS NULL AND NOT urgent FOR KEY SHARE
)
RETURNING id
"""

# An enqueued run keeps what its caller's hooks added. Any other goes through the hooks again, as a new message does.
# Each gets a new task id, since a worker remembers one that was revoked.
REOPEN = """
WITH new AS (
    SELECT * FROM json_to_recordset(%(runs)s::json) AS new (
        id uuid, job text, queue text, lane text, "group" text, deployment text, exclusive boolean, kin uuid
    )
), reopened AS (
    UPDATE teei_jobs_run SET
        outcome = NULL, reason = '', unsettled = false, skip = NULL, until = NULL, completed_at = NULL, ended_at = NULL,
        context = CASE WHEN origin = 'enqueue' THEN context END
    WHERE id = ANY(ARRAY(SELECT id FROM new))
    RETURNING id, cursor_id, origin, slot, fence, last_attempt, partition, priority
), unstopped AS (
    DELETE FROM teei_jobs_stop WHERE run_id = ANY(ARRAY(SELECT id FROM new))
), redone AS (
    UPDATE teei_jobs_child SET redo = false WHERE run_id = ANY(ARRAY(SELECT id FROM new)) AND redo
)
INSERT INTO teei_jobs_ticket (
    run_id, job, cursor_id, origin, slot, queue, lane, "group", deployment, exclusive, urgent, fence, attempt,
    partition, priority, kin, due_at, message_id
)
SELECT id, job, cursor_id, origin, slot, queue, lane, "group", deployment, exclusive, origin = 'manual', fence,
    last_attempt + 1, partition, priority, kin, clock_timestamp(), gen_random_uuid()
FROM new JOIN reopened USING (id) ORDER BY id
"""


@dataclass
class Draft:
    """A run that is not stored yet."""

    policy: Policy
    origin: Origin
    arguments: str = NO_ARGUMENTS
    options: dict[str, Any] = field(default_factory=dict)
    #: None means `delay` seconds from now, by the database's clock.
    slot: datetime | None = None
    delay: float = 0
    #: None means at its slot.
    due_at: datetime | None = None
    max_late: float | None = None
    zone: str = ""
    cursor_id: int | None = None
    parent_id: UUID | None = None
    #: That run started it as a child, and did not merely enqueue it.
    is_child: bool = False
    #: The caller is about to run it, so nobody should send it.
    taken: bool = False
    #: It waits for the other runs of its periodic task, even where they may overlap.
    in_turn: bool = False
    #: It is the slot that is due now, and not part of a backlog.
    urgent: bool = False
    #: An older run of its periodic task waits too.
    follows: bool = False
    #: Its key's digest, and the key as text to show.
    digest: str | None = None
    key: str | None = None
    #: What the project's hooks made of its message, and the queue that they chose. A slot gets these when it is sent.
    context: str | None = None
    queue: str = ""
    partition: str = ""
    priority: int = 0
    #: A digest. Of the runs that have it, only one may wait.
    debounce: str | None = None
    id: UUID = field(default_factory=run_id)

    @classmethod
    def of_cursor(cls, cursor: Cursor, origin: Origin, slot: datetime | None = None, **more: Any) -> "Draft":
        options = dict(cursor.options)
        countdown = options.pop("countdown", None)
        if countdown and slot and origin == Origin.SCHEDULE:
            more["due_at"] = slot + timedelta(seconds=countdown)
        policy = registry.policy(cursor.job)
        return cls(policy, origin, cursor.arguments, options, slot, zone=cursor.zone, cursor_id=cursor.pk, **more)

    def record(self) -> dict[str, Any]:
        place = _placement(self.policy, self.cursor_id)
        place["exclusive"] |= self.in_turn
        parent = self.parent_id if self.is_child else None
        return {
            **place,
            "id": self.id,
            "cursor_id": self.cursor_id,
            "parent_id": self.parent_id,
            "origin": self.origin,
            "slot": self.slot,
            "zone": self.zone or settings.TIME_ZONE,
            "key": self.key,
            "digest": self.digest,
            "arguments": self.arguments,
            "options": self.options or None,
            "context": self.context,
            "queue": self.queue or expected_queue(self.policy, self.options),
            "partition": self.partition,
            "priority": self.priority,
            "debounce": self.debounce,
            "kin": kin(self.policy, self.context, self.partition, self.priority, parent),
            "due_at": self.due_at,
            "delay": self.delay,
            "max_late": self.max_late,
            "grace": self.policy.grace if self.policy.deployment else None,
            "taken": self.taken,
            "urgent": self.urgent or self.origin == Origin.MANUAL,
            "parked": self.follows and place["exclusive"],
        }


def open_runs(drafts: Sequence[Draft]) -> set[UUID]:
    """Store the drafts, and return the ids of those whose slot and key had no run yet."""
    if not drafts:
        return set()
    runs = json.dumps([draft.record() for draft in drafts], default=str)
    return {row["run_id"] for row in db.call_for_the_project(OPEN, runs=runs)}


def open_alike(model: Draft, runs: list[dict[str, Any]]) -> set[UUID]:
    """Store runs like `model`, each with its own id, arguments, digest and key. Returns those whose key was taken."""
    alike = json.dumps(model.record(), default=str)
    return {row["id"] for row in db.rows(OPEN_ALIKE, alike=alike, runs=json.dumps(runs))}


def open_debounced(draft: Draft) -> UUID:
    """Give its arguments to the run that waits with its digest, or else store it. Returns that run."""
    tries = count(1)
    while not (found := db.rows(DEBOUNCE, arguments=draft.arguments, context=draft.context, debounce=draft.debounce)):
        try:
            with db.atomic() if db.connection().in_atomic_block else nullcontext():
                open_runs([draft])
        except IntegrityError as error:  # Another caller has just stored one.
            if next(tries) == MOST_TRIES:
                error.add_note("Under REPEATABLE READ, a run with this debounce key is out of sight. Begin again.")
                raise
        else:
            return draft.id
    if draft.policy.most_together and not draft.record()["kin"]:  # A hook has changed these arguments.
        Ticket.objects.filter(pk=found[0]["id"]).update(kin=None)
    return found[0]["id"]


def reopen(runs: Sequence[Run]) -> None:
    """Give runs that have ended new tickets, the oldest first in line. Call with the runs locked."""
    degraded = [run.pk for run in runs if run.outcome == RunOutcome.DEGRADED]
    children.mark_for_redo([run.pk for run in runs], degraded)
    parents = dict(Child.objects.filter(run__in=[run.pk for run in runs if run.parent_id]).values_list("run", "parent"))
    db.rows(REOPEN, runs=json.dumps([_new_ticket(run, parents.get(run.pk)) for run in runs], default=str))


def _new_ticket(run: Run, parent_id: UUID | None) -> dict[str, Any]:
    policy, options = registry.policy(run.job), run.options or {}
    context = run.context if run.origin == Origin.ENQUEUE else None
    routed = context and json.loads(context)["queue"]
    queue = chosen_queue(policy, options) or routed or expected_queue(policy, options)
    its_kin = kin(policy, context, run.partition, run.priority, parent_id)
    return {"id": run.pk, "queue": queue, "kin": its_kin, **_placement(policy, run.cursor_id)}


def _placement(policy: Policy, cursor_id: int | None) -> dict[str, Any]:
    return {
        "job": policy.name,
        "lane": policy.lane,
        "group": policy.group,
        "deployment": policy.deployment,
        "exclusive": cursor_id is not None and not policy.overlap,
    }
