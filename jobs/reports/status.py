"""Whether a task is meant to run, what holds it back, and when it is next due. Every reader asks here."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any

from teei.jobs import db, timetable
from teei.jobs.models import BasePause, JobPause, Pause
from teei.jobs.policies.policy import Policy
from teei.jobs.schedule.rows import NEVER
from teei.jobs.schedule.slots import ALWAYS, INSTANT
from teei.jobs.timetable import Timetable

# A pause that has ended matters too, because what it held back has been waiting only since then.
# Two that were made at the same moment do not end each other, and the longer one holds.
LATEST_PAUSES = """
SELECT DISTINCT ON (cursor_id, "group") * FROM teei_jobs_pause ORDER BY cursor_id, "group", until DESC, id DESC
"""
LATEST_JOB_PAUSES = (
    "SELECT DISTINCT ON (job, origin) * FROM teei_jobs_jobpause ORDER BY job, origin, until DESC, id DESC"
)

#: A cursor's id, a group's name, or a job's name with an origin.
Scope = int | str | tuple[str, str] | None


class Restraints:
    """The pauses and the arming at one time, read once for any number of tasks."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.pauses: dict[Scope, BasePause] = {}
        self._ended: dict[Scope, datetime] = {}
        self._disarmed: dict[tuple[str, str], bool] = {}
        for row in db.rows(LATEST_PAUSES):
            self._note(row["cursor_id"] or row["group"], Pause, row)
        for row in db.rows(LATEST_JOB_PAUSES):
            self._note((row["job"], row["origin"]), JobPause, row)

    @property
    def cursors(self) -> list[int]:
        """Those that have a pause of their own, or have had."""
        return [key for key in (*self.pauses, *self._ended) if isinstance(key, int)]

    def on(self, policy: Policy, cursor_id: int | None = None) -> tuple[list[BasePause], bool]:
        """A task's pauses, its own first, and whether it is disarmed here. Another deployment arms its own jobs."""
        if (place := (policy.deployment, policy.group)) not in self._disarmed:
            self._disarmed[place] = policy.belongs_here and bool(policy.refusal)
        return [self.pauses[key] for key in _scopes(policy, cursor_id) if key in self.pauses], self._disarmed[place]

    def resumed(self, policy: Policy, cursor_id: int | None) -> list[datetime]:
        """When its own latest pause ended, its job's and its group's."""
        return [self._ended[key] for key in _scopes(policy, cursor_id) if key in self._ended]

    def _note(self, scope: Scope, kind: type[BasePause], row: dict[str, Any]) -> None:
        if row["until"] is None or row["until"] > self.now:
            self.pauses[scope] = kind(**row)
        else:
            self._ended[scope] = row["until"]


def _scopes(policy: Policy, cursor_id: int | None) -> tuple[Scope, ...]:
    return cursor_id, (policy.name, "schedule" if cursor_id else "enqueue"), (policy.name, ""), policy.group


@dataclass
class TaskStatus:
    """Of a periodic task, or of a job that is only enqueued. From `enabled` on, the fields are a cursor's."""

    policy: Policy
    pauses: list[BasePause]
    disarmed: bool
    periodic: bool = True
    enabled: bool = True
    retired: bool = False
    problem: str = ""
    #: JSON, and parsed only on demand: a healthy job's verdict does not need it.
    timing: str | None = None
    one_off: bool = False
    ticked: bool = False
    position: datetime = ALWAYS
    starts_at: datetime | None = None
    ends_at: datetime | None = None
    next_due: datetime | None = None
    last_slot: datetime | None = None

    @property
    def status(self) -> str:
        if not self.enabled:
            if self.retired or not self.finished:
                return "retired" if self.retired else "disabled"
            return "skipped" if self.spent and not self._has_run else "finished"
        if self.problem:
            return "broken"
        if self.pauses:
            return "paused"
        return "disarmed" if self.disarmed else "scheduled" if self.periodic else "on demand"

    @property
    def spent(self) -> bool:
        """A one-off that has had its slot, and no new time since. A clocked one is spent by a skip too."""
        if self.enabled or not (self.one_off and self.ticked):
            return False
        return self._has_run or (self._clocked_at is not None and self._earliest <= self.position)

    @property
    def _has_run(self) -> bool:
        return self.last_slot is not None and self.last_slot >= self._earliest

    @property
    def _earliest(self) -> datetime:
        return max(self._clocked_at or ALWAYS, self.starts_at or ALWAYS)

    @property
    def _clocked_at(self) -> datetime | None:
        at = json.loads(self.timing or "{}").get("at")
        return at and datetime.fromisoformat(at)

    @property
    def finished(self) -> bool:
        """The owner disabled its row, not a person."""
        return self.spent or (not self.enabled and self.ends_at is not None and self.ends_at <= self.position + INSTANT)

    @property
    def pause(self) -> BasePause | None:
        return self.pauses[0] if self.pauses else None

    @property
    def own_pause(self) -> bool:
        return any(pause.cursor_id for pause in self.pauses)

    @property
    def refusal(self) -> str | None:
        return self.policy.refusal if self.disarmed else None

    @cached_property
    def timetable(self) -> Timetable | None:
        """None also if this process cannot read it, as when it lacks the zone. The owner says so if it cannot."""
        try:
            return timetable.parse(json.loads(self.timing)) if self.timing and not self.problem else None
        except (ValueError, TypeError, LookupError, AttributeError):
            return None

    @property
    def schedule(self) -> str | None:
        """Its timetable in words."""
        try:
            return self.timetable.words() if self.timetable else None
        except OverflowError:
            return "Once, at a time that its zone cannot show"

    @property
    def owed(self) -> datetime | None:
        """Its first slot that the owner has not accounted for. With no owner, that is in the past."""
        return self.next_due if self.enabled else None

    @property
    def next_slot(self) -> datetime | None:
        """Its first slot that will become a run."""
        if self.disarmed or not self.owed:
            return None
        return next(iter(self._unpaused(self.owed - INSTANT, 1)), None) if self.pauses else self.owed

    def firings(self, now: datetime, count: int) -> list[datetime]:
        """Its slots after `now` that no pause covers, in the schedule's zone."""
        table = self.timetable
        return [slot.astimezone(table.zone) for slot in self._unpaused(now, count)] if table else []

    def window(self, start: datetime, end: datetime) -> tuple[datetime, datetime]:
        """The part of (start, end] in which its row lets it fire."""
        if not (table := self.timetable) or not self.enabled:
            return start, start
        if self.starts_at:
            start = max(start, self.starts_at - INSTANT)
        if self.ends_at:
            end = min(end, self.ends_at - INSTANT)
        if self.one_off and start < end:
            only = table.after(max(self.position, (self.starts_at or self.position) - INSTANT))
            start, end = (max(start, only - INSTANT), min(end, only)) if only else (start, start)
        return start, end

    def _unpaused(self, after: datetime, count: int) -> list[datetime]:
        start, end = self.window(max([after, *(pause.until or NEVER for pause in self.pauses)]), NEVER)
        return list(islice(self.timetable.between(start, end), count)) if self.timetable and start < end else []
