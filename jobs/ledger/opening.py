"""A run begins: a row of history and its ticket, in one statement."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from kombu.utils.json import loads

from teei.jobs import db, keys, registry
from teei.jobs.compat.tasks import this_app
from teei.jobs.models import Cursor, Origin
from teei.jobs.models.base import NO_ARGUMENTS
from teei.jobs.models.runs import run_id
from teei.jobs.policy import Policy
from teei.jobs.text import storable

OPEN = """
WITH new AS (
    SELECT *, coalesce(slot, statement_timestamp() + delay * interval '1 s') AS nominal
    FROM json_to_recordset(%(runs)s::json) AS new (
        id uuid, job text, cursor_id bigint, parent_id uuid, origin text, slot timestamptz, zone text, key text,
        arguments text, options jsonb, queue text, lane text, "group" text, deployment text, exclusive boolean,
        due_at timestamptz, delay float8, max_late float8, grace float8, taken boolean
    )
), {key} opened AS (
    INSERT INTO teei_jobs_run (id, job, cursor_id, parent_id, origin, slot, zone, key, arguments, options, created_at)
    SELECT id, job, cursor_id, parent_id, origin, nominal, zone, key, arguments, options, statement_timestamp()
    FROM new {if_key_is_new}
    ON CONFLICT DO NOTHING RETURNING id
)
INSERT INTO teei_jobs_ticket (
    run_id, job, cursor_id, origin, slot, queue, lane, "group", deployment, exclusive,
    due_at, late_at, answer_by, sent_at
)
SELECT id, job, cursor_id, origin, nominal, queue, lane, "group", deployment, exclusive, coalesce(due_at, nominal),
    nominal + max_late * interval '1 s',
    greatest(due_at, nominal, statement_timestamp()) + grace * interval '1 s',
    CASE WHEN taken THEN statement_timestamp() END
FROM new JOIN opened USING (id)
RETURNING run_id
"""

OPEN_ALL = OPEN.format(key="", if_key_is_new="")

OPEN_KEYED = OPEN.format(
    key=f"""keyed AS (
        INSERT INTO teei_jobs_key (job, digest, run_id, created_at)
        SELECT {keys.ROOT}, %(digest)s, id, statement_timestamp() FROM new ON CONFLICT DO NOTHING RETURNING 1
    ),""",
    if_key_is_new="WHERE EXISTS (SELECT FROM keyed)",
)

RUN_OF_KEY = f"SELECT run_id FROM teei_jobs_key WHERE job = {keys.ROOT} AND digest = %(digest)s"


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
    #: The caller is about to run it, so nobody should send it.
    taken: bool = False
    #: It waits for the other runs of its periodic task, even where they may overlap.
    in_turn: bool = False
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
        policy = self.policy
        return {
            "id": self.id,
            "cursor_id": self.cursor_id,
            "parent_id": self.parent_id,
            "origin": self.origin,
            "slot": self.slot,
            "zone": self.zone or settings.TIME_ZONE,
            "arguments": self.arguments,
            "options": self.options or None,
            "due_at": self.due_at,
            "delay": self.delay,
            "max_late": self.max_late,
            "taken": self.taken,
            "grace": policy.grace if policy.deployment else None,
            **placement(policy, self.cursor_id, self.arguments, self.options),
            **({"exclusive": True} if self.in_turn else {}),
        }


def placement(policy: Policy, cursor_id: int | None, arguments: str, options: dict[str, Any]) -> dict[str, Any]:
    """The columns of a ticket that say where its run may go."""
    return {
        "job": policy.name,
        "queue": queue_of(policy, arguments, options),
        "lane": policy.lane,
        "group": policy.group,
        "deployment": policy.deployment,
        "exclusive": cursor_id is not None and not policy.overlap,
    }


def queue_of(policy: Policy, arguments: str, options: dict[str, Any]) -> str:
    """The row's or the call's choice, then ours, then whatever Celery's routing says."""
    app = this_app()
    task = app.tasks.get(policy.name)
    chosen = options.get("queue") or policy.queue or policy.deployment or getattr(task, "queue", None)
    if not app.amqp.routes:
        return (app.amqp.queues[chosen] if chosen else app.amqp.default_queue).name
    args, kwargs = loads(arguments)
    return app.amqp.router.route({"queue": chosen} if chosen else {}, policy.name, args, kwargs, task)["queue"].name


def open_runs(drafts: Sequence[Draft]) -> set[UUID]:
    """Store the drafts, and return the ids of those whose slot had no run yet."""
    if not drafts:
        return set()
    return {row["run_id"] for row in db.rows(OPEN_ALL, runs=json.dumps([d.record() for d in drafts], default=str))}


def open_keyed(draft: Draft, key: Any) -> UUID:
    """Store the draft unless its key is taken. Returns the id of the run that has the key."""
    keys.follow_rename(draft.policy)
    record = {**draft.record(), "key": storable(keys.text(key), 300)}
    identity = {"job": draft.policy.name, "digest": keys.enqueued(key)}
    rows = db.rows(OPEN_KEYED, runs=json.dumps([record], default=str), **identity) or db.rows(RUN_OF_KEY, **identity)
    return rows[0]["run_id"]
