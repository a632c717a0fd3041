"""A flow that was started by a call: its caller stays until it ends, and does whichever of its runs no worker has."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from teei.jobs import db
from teei.jobs.compat.tasks import this_app
from teei.jobs.delivery import stops
from teei.jobs.errors import AttemptLost, ChildFailed, Waiting
from teei.jobs.ledger import children
from teei.jobs.models import Run, RunOutcome
from teei.jobs.policies import registry
from teei.jobs.worker.inline import Taken
from teei.jobs.worker.storing import is_doomed

#: The test kit sets this. As in eager mode, no worker is expected, and no time passes for a sleep or a backoff.
HURRIED = False
#: A job that snoozes until something happens would be followed for ever, where nothing can.
MOST_SNOOZES = 100
LOOK_EVERY, LOOK_AT_LEAST_EVERY = 0.02, 0.5

LIVE = """
WITH RECURSIVE family (id) AS (
    SELECT %(run)s::uuid
    UNION ALL
    SELECT c.run_id FROM family, LATERAL (SELECT run_id FROM teei_jobs_child WHERE parent_id = family.id OFFSET 0) c
)
SELECT its.* FROM family, LATERAL (
    SELECT run_id, job, waiting, due_at, waits_for IS NOT NULL OR waiting = 'stop' AS is_held,
        due_at <= statement_timestamp() + teei_jobs_head_start_v1(t) AS is_due
    FROM teei_jobs_ticket t WHERE run_id = family.id AND claimed_at IS NULL OFFSET 0
) its ORDER BY due_at
"""

ITS_OWN = """
SELECT claimed_at IS NULL AND due_at <= statement_timestamp() + teei_jobs_head_start_v1(t) AS is_due
FROM teei_jobs_ticket t WHERE run_id = %(run)s
"""

SKIP_AHEAD = """
WITH slept AS (
    UPDATE teei_jobs_flowstep SET ended_at = statement_timestamp()
    WHERE run_id = %(run)s AND ended_at > statement_timestamp()
)
UPDATE teei_jobs_ticket SET due_at = statement_timestamp() WHERE run_id = %(run)s AND claimed_at IS NULL
"""


def is_hurried() -> bool:
    return HURRIED or bool(this_app().conf.task_always_eager)


class Follower:
    """`turn` performs the flow's own run, and `help_with` one of its children, given that one's job and id."""

    def __init__(self, run_id: UUID, turn: Callable[[], Any], help_with: Callable[[str, UUID], Any]) -> None:
        self._id, self._turn, self._help_with = run_id, turn, help_with
        self._errors: dict[UUID, Exception] = {}
        self._snoozes: dict[UUID, int] = {}
        self._pause = LOOK_EVERY

    def to_its_end(self) -> Any:
        """Return its result or raise its error."""
        with suppress(Waiting):
            return self._turn()
        while own := db.rows(ITS_OWN, run=self._id):
            if not own[0]["is_due"]:
                self._help()
                continue
            try:
                return self._turn()
            except (Waiting, Taken):
                pass
            except ChildFailed as error:
                causes = (cause for run_id, cause in self._errors.items() if str(run_id) in str(error))
                raise error from next(causes, None)
        run = Run.objects.get(pk=self._id)
        if run.outcome not in (RunOutcome.SUCCEEDED, RunOutcome.DEGRADED):
            raise AttemptLost(f"Run {run.pk} of {run.job} ended as {run.outcome}. {run.reason}".strip())
        return run.result

    def see_to_the_rest(self) -> None:
        """Children that nobody waited for."""
        while db.rows(LIVE, run=self._id):
            self._help()

    def _help(self) -> None:
        live, has_helped = db.rows(LIVE, run=self._id), False
        for row in live:
            if row["is_due"] and (row["run_id"] == self._id or (has_helped and self._is_due())):
                return
            has_helped |= row["is_due"] and self._do(row["job"], row["run_id"])
        if has_helped:
            self._pause = LOOK_EVERY
        elif is_hurried() and (asleep := [row for row in live if not (row["is_due"] or row["is_held"])]):
            self._skip_ahead(asleep[0])
        else:
            stops.carry_out()  # There may be no owner to.
            children.repair_wake_ups(children.FIRST)
            time.sleep(self._pause)
            self._pause = min(2 * self._pause, LOOK_AT_LEAST_EVERY)

    def _is_due(self) -> bool:
        return any(own["is_due"] for own in db.rows(ITS_OWN, run=self._id))

    def _do(self, job: str, run_id: UUID) -> bool:
        policy = registry.policy(job)
        if policy.plain or not (policy.belongs_here or is_hurried()):
            return False
        try:
            self._help_with(job, run_id)
        except Taken:
            return False
        except Waiting:
            pass
        except Exception as error:  # It is stored, and its parent will be told.
            if is_doomed():
                raise
            if run_id in self._errors or len(self._errors) < 100:
                self._errors[run_id] = error
        return True

    def _skip_ahead(self, row: dict[str, Any]) -> None:
        run_id = row["run_id"]
        self._snoozes[run_id] = self._snoozes.get(run_id, 0) + (row["waiting"] == "snooze")
        if self._snoozes[run_id] > MOST_SNOOZES:
            raise AttemptLost(
                f"{row['job']} has snoozed {MOST_SNOOZES} times. No time passes here, in a test or in eager mode, so "
                "what it waits for must have happened before it runs."
            )
        db.rows(SKIP_AHEAD, run=run_id)
