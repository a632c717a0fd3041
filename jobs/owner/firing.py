"""Turns due slots into runs and recorded skips, in the transaction that advances their cursors.

Jitter holds a cursor back: each slot is fired as usual, but only once its offset has passed. So slots never crowd one
another, however long the jitter, and the owner's own work is spread too.
"""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from celery import current_app
from django.db.models import Count

from teei.jobs import conf, db
from teei.jobs.db.isolation import together_or_alone
from teei.jobs.ledger.open import Draft, open_runs
from teei.jobs.ledger.skip import Gap, record
from teei.jobs.ledger.supersede import supersede
from teei.jobs.models import BasePause, Cursor, JobPause, Origin, Pause, Skip, Ticket
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.schedule import rows, slots
from teei.jobs.schedule.clamping import clamped_times
from teei.jobs.schedule.slots import INSTANT, Decision, Window
from teei.jobs.text import summary
from teei.jobs.timetable import Span, Timetable

logger = logging.getLogger("jobs")

#: With catch_up="all", the most runs that wait at once: of one periodic task, or shared among those that are fired
#: together, in at most `MOST_SHARES`. A cursor lags until there is room. This bounds the transaction.
MOST_WAITING, MOST_SHARES = 1000, 100
LOOK_AGAIN = timedelta(seconds=2)

# A row that someone holds locked is left alone; its next run brings it up to date.
ADVANCE = """
WITH new AS (
    SELECT * FROM json_to_recordset(%(cursors)s::json) AS new (
        id bigint, periodic_task_id int, position timestamptz, last_slot timestamptz, fired bigint, ticked boolean,
        enabled boolean, next_due timestamptz, wake_at timestamptz, ran boolean
    )
), stamped AS (
    UPDATE django_celery_beat_periodictask p SET last_run_at = new.position,
        total_run_count = least(new.fired, 2147483647)
    FROM new WHERE p.id = new.periodic_task_id AND p.id = ANY(ARRAY(
        SELECT id FROM django_celery_beat_periodictask WHERE id = ANY(ARRAY(SELECT periodic_task_id FROM new WHERE ran))
        FOR NO KEY UPDATE SKIP LOCKED
    ))
)
UPDATE teei_jobs_cursor c SET
    position = new.position, last_slot = new.last_slot, fired = new.fired, ticked = new.ticked, enabled = new.enabled,
    next_due = new.next_due, wake_at = new.wake_at
FROM new WHERE c.id = new.id AND c.id = ANY(ARRAY(SELECT id FROM new))
"""
ADVANCED = ("id", "periodic_task_id", "position", "last_slot", "fired", "ticked", "enabled", "next_due", "wake_at")


class Closing(NamedTuple):
    """A timing that is about to go. Its slots up to `until` are accounted for as usual, or skipped for a reason."""

    cursor: Cursor
    skip: Skip | None
    until: datetime


def fire(cursor_ids: Sequence[int], now: datetime, table: Timetable | None = None) -> None:
    """Account for every slot up to `now`. `table` stands in for the timetable of a polled schedule."""
    cursors = Cursor.objects.defer("pin", "since", "next_due", "wake_at")  # Loading a time is a tenth of the work.
    together_or_alone(cursor_ids, lambda ids: Firing(list(cursors.filter(pk__in=ids)), now).fire(table), set_aside)


def set_aside(cursor_id: int, error: Exception, **changes: object) -> None:
    """Report an error that no check foresaw. The cursor rests until the owner tries its row again."""
    Cursor.objects.filter(pk=cursor_id).update(problem=summary(error), next_due=None, wake_at=None, **changes)
    logger.error("Periodic task %r cannot be scheduled.", Cursor.objects.get(pk=cursor_id).name, exc_info=error)


def close_out(closing: Sequence[Closing], now: datetime) -> None:
    if closing:
        Firing([each.cursor for each in closing], now).close_out(closing)


class Firing:
    def __init__(self, cursors: Sequence[Cursor], now: datetime) -> None:
        self._cursors, self._now = cursors, now
        with clamped_times():
            since = min((cursor.position for cursor in cursors), default=now)
            self._pauses = [pause for kind in (Pause, JobPause) for pause in kind.reaching_past(since).order_by("pk")]
        self._armed, self._cron_deadline = conf.armed(), current_app.conf.beat_cron_starting_deadline
        self._drafts: list[tuple[Cursor, Draft]] = []
        self._gaps: list[Gap] = []
        self._waiting: Counter[int] = Counter()
        if eager := [cursor.pk for cursor in cursors if registry.policy(cursor.job).catch_up == "all"]:
            tickets = Ticket.objects.filter(cursor__in=eager, origin=Origin.SCHEDULE)
            self._waiting.update(dict(tickets.values_list("cursor").annotate(Count("pk"))))
        self._catching_up, self._most_waiting = len(eager), MOST_WAITING

    def fire(self, table: Timetable | None) -> None:
        self._most_waiting = MOST_WAITING // min(max(1, self._catching_up), MOST_SHARES)
        may_end = {c.periodic_task_id: c.digest for c in self._cursors if c.one_off or self._has_expired(c)}
        out_of_reach = may_end.keys() - self._lock_rows(may_end)
        for cursor in self._cursors:
            if cursor.periodic_task_id in out_of_reach:  # Its row must be disabled in this same transaction.
                cursor.wake_at = self._now + LOOK_AGAIN
                continue
            offset = registry.policy(cursor.job).offset(cursor.name)
            # A polled slot cannot be found again later, and no slot starts after the expiry.
            until = self._now if table or self._has_expired(cursor) else self._now - offset
            decision = self._decide(cursor, until, table)
            slots.look_ahead(cursor)
            is_spent = cursor.one_off and (decision.runs or (cursor.kind == "clocked" and not cursor.next_due))
            if is_spent or self._has_expired(cursor):
                cursor.enabled, cursor.next_due, cursor.wake_at = False, None, None
            if cursor.wake_at and cursor.wake_at <= self._now:
                starts = min(cursor.wake_at + offset, cursor.ends_at or rows.NEVER)
                cursor.wake_at = starts if starts > self._now else self._now + LOOK_AGAIN
        self._store()
        if ended := [cursor.periodic_task_id for cursor in self._cursors if not cursor.enabled]:
            rows.periodic_tasks().filter(pk__in=ended).update(enabled=False)
            # Enabled again before the next scan, the row would look just as it was last read.
            Cursor.objects.filter(periodic_task__in=ended).update(digest=None)

    def close_out(self, closing: Sequence[Closing]) -> None:
        for cursor, skip, until in closing:
            if not skip and not cursor.one_off:
                offset = registry.policy(cursor.job).offset(cursor.name)
                self._decide(cursor, min(until, self._now - offset))
                if offset:  # What jitter still holds back is not late, so each is opened, to wait out the rest.
                    self._decide(cursor, until, keeping_all=True)
            if cursor.position < until:
                self._decide(cursor, until, skip=skip or (Skip.RETIMED if cursor.one_off else Skip.BACKLOG))
        self._store()

    def _decide(
        self,
        cursor: Cursor,
        until: datetime,
        table: Timetable | None = None,
        *,
        skip: Skip | None = None,
        keeping_all: bool = False,
    ) -> Decision:
        policy, now = registry.policy(cursor.job), self._now
        table = table or cursor.timetable
        assert table
        end = min(until, cursor.ends_at - INSTANT) if cursor.ends_at else until
        offset = policy.offset(cursor.name)
        windows = [Window(skip, now)] if skip else self._windows(cursor, policy, offset)
        waiting, takes_all = self._waiting[cursor.pk], keeping_all or (policy.catch_up == "all" and not cursor.one_off)
        room = max(0, self._most_waiting - waiting) if takes_all else None
        decision = slots.decide(table, slots.start_of(cursor), end, windows, room)
        cursor.position = max(cursor.position, min(decision.position, now))
        cursor.ticked = cursor.ticked or bool(decision.runs or decision.gaps)
        self._gaps += [Gap(cursor, span, why, self._reason(cursor, span, why)) for span, why in decision.gaps]
        # Of a backlog, no slot is urgent. Nor is one behind others that wait, which would only make more wait.
        urgent = not takes_all or (len(decision.runs) == 1 and not waiting and decision.position >= end)
        for place, slot in enumerate(decision.runs, waiting):
            follows = place > 0 and slot + offset <= now
            more = {"max_late": _max_late(cursor, policy, slot, offset), "urgent": urgent, "follows": follows}
            draft = Draft.of_cursor(cursor, Origin.SCHEDULE, slot, **more)
            if offset:
                draft.due_at = (draft.due_at or slot) + offset
            self._drafts.append((cursor, draft))
            cursor.last_slot = slot
        self._waiting[cursor.pk] += len(decision.runs)
        return decision

    def _windows(self, cursor: Cursor, policy: Policy, offset: timedelta) -> list[Window]:
        now = self._now
        windows = [Window(Skip.PAUSED, pause.until or now, pause.since) for pause in self._pauses_of(cursor)]
        # Another deployment's job is armed there, where its worker decides.
        if policy.belongs_here and not conf.arms(self._armed, policy.group):
            windows.append(Window(Skip.DISARMED, now))
        if cursor.repeat:
            windows.append(Window(Skip.RETIMED, cursor.repeat))
        if self._has_expired(cursor):
            windows.append(Window(Skip.LATE, now))
        starting_deadline = cursor.kind == "cron" and self._cron_deadline
        for limit in filter(None, (cursor.max_late, policy.max_late, starting_deadline)):
            windows.append(Window(Skip.LATE, now - offset - timedelta(seconds=limit)))
        return windows

    def _pauses_of(self, cursor: Cursor) -> list[BasePause]:
        policy = registry.policy(cursor.job)
        return [pause for pause in self._pauses if pause.covers(cursor.pk, policy.group, policy.name)]

    def _reason(self, cursor: Cursor, span: Span, skip: Skip) -> str:
        """Stored with the skipped slots, which may be kept for longer than their pause."""
        pauses = self._pauses_of(cursor) if skip == Skip.PAUSED else []
        return " ".join(pause.account for pause in pauses if pause.since < span.first <= (pause.until or self._now))

    def _has_expired(self, cursor: Cursor) -> bool:
        return cursor.ends_at is not None and cursor.ends_at <= self._now

    def _lock_rows(self, digests: dict[int | None, int | None]) -> set[int]:
        """Not one that has been edited since it was found due: a one-off's new time would be disabled with the old."""
        if not digests:
            return set()
        tasks = rows.periodic_tasks().filter(pk__in=digests).select_for_update(skip_locked=True, no_key=True)
        return {row.id for row in rows.read(tasks.values_list("pk", flat=True)) if row.digest == digests[row.id]}

    def _store(self) -> None:
        drafts, gaps = supersede(self._drafts, self._now)
        opened = open_runs([draft for _, draft in drafts])
        record(gaps + self._gaps)
        for cursor, draft in drafts:
            cursor.fired += draft.id in opened
        ran = {cursor.pk for cursor, _ in self._drafts}
        records = [{"ran": c.pk in ran, **{name: getattr(c, name) for name in ADVANCED}} for c in self._cursors]
        db.rows(ADVANCE, cursors=json.dumps(records, default=str))


def _max_late(cursor: Cursor, policy: Policy, slot: datetime, offset: timedelta) -> float | None:
    until_expiry = (cursor.ends_at - slot).total_seconds() if cursor.ends_at else None
    limits = (limit + offset.total_seconds() for limit in (cursor.max_late, policy.max_late) if limit)
    return min(filter(None, (*limits, until_expiry)), default=None)
