"""A run and its attempts, as Django's `TaskResult`."""

import json
from dataclasses import replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError

from teei.jobs import db
from teei.jobs.errors import AttemptLost
from teei.jobs.ledger.finish import CUT_OFF
from teei.jobs.models import AttemptOutcome, RunOutcome

#: The alias and the queue's name that a task was enqueued with, neither of which the run would tell otherwise.
HEADER = "teei_task"

FAILURES = (AttemptOutcome.FAILED, AttemptOutcome.UNDISPATCHED, *CUT_OFF)

# One statement, so that an attempt which ends meanwhile is seen either as running or as ended.
READ = """
SELECT r.id, r.job, r.arguments, r.slot, r.created_at, r.ended_at, r.outcome, r.reason, r.result_json, r.priority,
    (r.options -> 'headers' -> %(header)s::text)::text AS header, t.claimed_at, t.attempt, t.worker,
    (SELECT json_agg(a ORDER BY a.fence)::text FROM teei_jobs_attempt a WHERE a.run_id = r.id) AS attempts
FROM teei_jobs_run r LEFT JOIN teei_jobs_ticket t ON t.run_id = r.id
WHERE r.id = %(run)s
"""

Row = dict[str, Any]


def read(result_id: object) -> Row | None:
    try:
        run_id = UUID(str(result_id).strip())
    except ValueError:
        return None
    db.require_postgresql()
    return next(iter(db.rows(READ, run=run_id, header=HEADER)), None)


def of(run: Row, declared: Task) -> TaskResult:
    attempts = json.loads(run["attempts"] or "[]")
    starts = [datetime.fromisoformat(attempt["started_at"]) for attempt in attempts]
    # A claim that spent no attempt, such as one that a deploy interrupted, shares its number with the next.
    workers = {attempt["number"]: attempt["worker"] for attempt in attempts}
    if run["claimed_at"]:
        starts.append(run["claimed_at"])
        workers[run["attempt"]] = run["worker"]
    errors = [_error(attempt) for attempt in attempts if attempt["outcome"] in FAILURES]
    status, task = _status(run), _as_enqueued(run, declared)
    if status == TaskResultStatus.FAILED and not (errors and attempts[-1]["reason"] == run["reason"]):
        errors.append(TaskError(exception_class_path=path_of(AttemptLost), traceback=run["reason"]))  # As it waited.
    args, kwargs = json.loads(run["arguments"])
    result: TaskResult = TaskResult(
        task=task,
        id=str(run["id"]),
        status=status,
        enqueued_at=run["created_at"],
        started_at=min(starts, default=None),
        last_attempted_at=max(starts, default=None),
        finished_at=run["ended_at"],
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=errors,
        worker_ids=list(workers.values()),
    )
    object.__setattr__(result, "_return_value", json.loads(run["result_json"] or "null"))
    return result


def path_of(error: type[BaseException]) -> str:
    return f"{error.__module__}.{error.__qualname__}"


def _status(run: Row) -> TaskResultStatus:
    if not run["outcome"]:
        return TaskResultStatus.RUNNING if run["claimed_at"] else TaskResultStatus.READY
    succeeded = run["outcome"] in (RunOutcome.SUCCEEDED, RunOutcome.DEGRADED)
    return TaskResultStatus.SUCCESSFUL if succeeded else TaskResultStatus.FAILED


def _as_enqueued(run: Row, declared: Task) -> Task:
    """Not by `using`, which would refuse an old run for a queue that has since left the settings."""
    task = replace(declared)
    alias, queue_name = json.loads(run["header"] or "null") or (declared.backend, declared.queue_name)
    chosen = {
        "backend": alias if alias in settings.TASKS else declared.backend,
        "queue_name": queue_name,
        "priority": run["priority"] or 0,
        "run_after": None if run["slot"] == run["created_at"] else run["slot"],
    }
    for name, value in chosen.items():
        object.__setattr__(task, name, value)
    return task


def _error(attempt: Row) -> TaskError:
    """The class is never read from the traceback itself, where an error's message could pass for it."""
    heading, _, traceback = attempt["traceback"].partition("\n")
    if heading and " " not in heading:
        return TaskError(exception_class_path=heading, traceback=traceback)
    kind = AttemptLost if attempt["outcome"] in CUT_OFF else Exception
    return TaskError(exception_class_path=path_of(kind), traceback=attempt["traceback"] or attempt["reason"])
