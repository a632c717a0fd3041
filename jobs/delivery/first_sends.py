"""A slot, a backfill and a manual run go through the project's hooks when they are first sent."""

import json
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import Context
from dataclasses import replace

from django.db import connections
from kombu.utils.json import loads

from teei.jobs import db
from teei.jobs.compat.tasks import this_app
from teei.jobs.db import tenants
from teei.jobs.db.outage import Outage
from teei.jobs.delivery import context, shortcut
from teei.jobs.delivery.messages import Message
from teei.jobs.ledger.finish import finish_waiting
from teei.jobs.models import RunOutcome, Skip

#: A hook that takes longer than this many seconds is stuck, and the others go on without it.
PATIENCE = 0.5
MOST_STUCK = 64

#: What the hooks made of a message: its context, or what they raised.
Made = tuple[Message, context.Context | Exception]

# A ticket is locked before its run, as by whoever ends one. Meanwhile the run may have ended, or have become a later
# slot's, with a later `late_at`.
STORE = """
WITH new AS (
    SELECT * FROM json_to_recordset(%(runs)s::json) AS new (
        id uuid, context text, queue text, expires timestamptz, may_be_late boolean
    )
), live AS MATERIALIZED (
    SELECT run_id FROM teei_jobs_ticket WHERE run_id = ANY(ARRAY(SELECT id FROM new)) FOR NO KEY UPDATE
), routed AS (
    UPDATE teei_jobs_ticket t SET
        queue = new.queue, send_error = '', late_at = coalesce(expires, CASE WHEN may_be_late THEN late_at END)
    FROM new WHERE t.run_id = new.id AND t.run_id = ANY(ARRAY(TABLE live)) AND t.claimed_at IS NULL
        AND (t.queue, send_error, late_at)
            IS DISTINCT FROM (new.queue, '', coalesce(expires, CASE WHEN may_be_late THEN late_at END))
)
UPDATE teei_jobs_run r SET context = new.context FROM new WHERE r.id = new.id AND r.id = ANY(ARRAY(TABLE live))
RETURNING r.id
"""

REPORT = """
UPDATE teei_jobs_ticket SET send_error = %(error)s WHERE run_id = ANY(ARRAY(
    SELECT run_id FROM teei_jobs_ticket WHERE run_id = ANY(%(runs)s::uuid[]) AND claimed_at IS NULL
    FOR NO KEY UPDATE SKIP LOCKED
))
"""

_outages: dict[str, Outage] = {}


class Hooks:
    """Runs them in the caller's own thread."""

    @property
    def stuck(self) -> list[str]:
        """The jobs whose hooks have not returned."""
        return []

    def make(self, messages: list[Message]) -> list[Made]:
        if not (messages and tenants.current()):
            return [_make(message) for message in messages]
        done: list[Made] = []  # A slot does not belong to the tenant of whoever happens to send it.
        with ThreadPoolExecutor(1, "teei-hooks", this_app().set_current) as thread:
            thread.submit(Context().run, HooksApart._work, messages, done).result()
        return done


class HooksApart(Hooks):
    """Runs them in another thread, so that a hook that hangs, as on a dead result backend, holds up only its job."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(MOST_STUCK, "teei-hooks", this_app().set_current)
        self._stuck: dict[str, tuple[Future[None], list[Made]]] = {}

    @property
    def stuck(self) -> list[str]:
        return list(self._stuck)

    def make(self, messages: list[Message]) -> list[Made]:
        """Also returns what was stuck before, and has now come to an end."""
        made = [each for job in self.stuck if self._stuck[job][0].done() for each in self._stuck.pop(job)[1]]
        by_job = defaultdict(list)
        for message in messages:
            by_job[message.job].append(message)
        for job, its in by_job.items():
            done: list[Made] = []
            future, seen = self._threads.submit(self._work, its, done), -1
            while len(done) > seen and not future.done():
                seen = len(done)
                wait([future], PATIENCE)
            if future.done():
                made += done
            else:
                self._stuck[job] = future, done
                why = "Its router, its base class, a publish signal or its result backend has not answered."
                db.rows(REPORT, runs=[message.run_id for message in its], error=why)
        return made

    def stop(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    @staticmethod
    def _work(messages: list[Message], done: list[Made]) -> None:
        slow_error = None
        for message in messages:
            began = time.monotonic()
            done.append((message, slow_error) if slow_error else _make(message))
            if time.monotonic() - began > PATIENCE and isinstance(error := done[-1][1], Exception):
                slow_error = None if isinstance(error, context.Declined | context.SentAlready) else error
        connections.close_all()


def _make(message: Message) -> Made:
    if message.policy.may_lock_when_sent and message.policy.max_late:
        message = replace(message, late_at=None)  # Skipping it now would leave its lock taken.
    try:
        args, kwargs = loads(message.arguments)
        return message, shortcut.capture(message, args, kwargs, loads(message.options or "{}"))
    except Exception as error:
        return message, error


def make_here(message: Message) -> None:
    """Ahead of its first send, for a run that must have this caller's context. What a hook raises is raised."""
    made = _make(message)
    if isinstance(made[1], Exception) and not isinstance(made[1], context.Declined | context.SentAlready):
        raise made[1]
    store([made])


def store(made: list[Made]) -> list[Message]:
    """Returns the messages that can now be published."""
    ready = []
    for message, result in made:
        if isinstance(result, context.Context):
            late_at = result.expires or message.late_at
            ready.append(replace(message, context=result.text, queue=result.queue, late_at=late_at))
        elif isinstance(result, context.Declined):
            finish_waiting(message.run_id, RunOutcome.SKIPPED, f"{Skip.DECLINED.label}.", Skip.DECLINED)
        elif isinstance(result, context.SentAlready):
            if this_app().conf.task_always_eager or not message.policy.watch:
                finish_waiting(message.run_id, RunOutcome.SENT)
            else:
                _store([replace(message, context=message.options or "{}")])
        else:
            report(message, result)
    return ready and _store(ready)


def _store(messages: list[Message]) -> list[Message]:
    """Returns those whose run has not ended."""
    records = [
        {
            "id": message.run_id,
            "context": message.context,
            "queue": message.queue,
            "expires": message.late_at if message.is_plain else None,
            "may_be_late": message.late_at is not None,
        }
        for message in messages
    ]
    live = {row["id"] for row in db.rows(STORE, runs=json.dumps(records, default=str))}
    return [message for message in messages if message.run_id in live]


def report(message: Message, error: Exception) -> None:
    """Its message cannot be made. The run goes on waiting, and the dispatcher tries it again."""
    outage = _outages.setdefault(message.job, Outage(f"make a message for {message.job}"))
    outage.failed(error, expected=False)
    db.rows(REPORT, runs=[message.run_id], error=outage.error)
