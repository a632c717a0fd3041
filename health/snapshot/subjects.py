"""Gathers what is stored about each periodic task, each pinned entry, and each job that is enqueued."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from operator import itemgetter
from typing import Any

from celery import current_app

from teei.health.facts import Dropped, Marks, Retry, Subject, Work
from teei.health.snapshot import pinned, queries
from teei.jobs import db, registry
from teei.jobs.ledger.opening import queue_of
from teei.jobs.models import Cursor, Marker, Pause
from teei.jobs.models.base import NO_ARGUMENTS
from teei.jobs.owner import cursors, rows, slots
from teei.jobs.policy import Policy

Row = dict[str, Any]

MARKS = itemgetter(*Marks._fields)


def earliest(found: list[Row], column: str) -> datetime | None:
    return min((row[column] for row in found if row[column]), default=None)


class Subjects:
    def __init__(self, now: datetime, tickets: list[Row]) -> None:
        self._now = now
        self._table = pinned.table()
        self._policy = cache(registry.policy)
        self._tasks, self._has_routes = current_app.tasks, bool(current_app.amqp.routes)
        self._queues: dict[object, str] = {}
        self._tickets = self._by_key(tickets)
        self._retries = self._by_key(db.rows(queries.RETRIES))
        self._unsettled = self._by_key(db.rows(queries.UNSETTLED))
        self._enqueued = self._by_key(_with_times(db.rows(queries.ENQUEUED), queries.MARKED_TIMES))
        self._dropped = {row["cursor_id"]: row for row in db.rows(queries.DROPPED)}
        self._left_over = {row["cursor_id"]: tuple(row["left_over"]) for row in db.rows(queries.LEFT_OVER)}
        self._pauses = {row["cursor_id"] or row["group"]: Pause(**row) for row in db.rows(queries.PAUSES)}

    def all(self) -> list[Subject]:
        found = _with_times(db.rows(queries.PERIODIC, now=self._now), queries.PERIODIC_TIMES)
        self._read_unseen({row["row_id"]: row for row in found if not row["timing"] and not row["problem"]})
        periodic = [*map(self._of_row, found), *self._without_rows(found)]
        return [*periodic, *self._of_jobs(periodic)]

    def _of_row(self, row: Row) -> Subject:
        cursor_id, entry, policy = row["cursor_id"], row["entry"] or row["name"], self._policy(row["job"])
        is_pinned = bool(row["entry"]) and not row["retired"]
        subject = self._subject(
            Marker.of_cursor(cursor_id) if cursor_id else f"row:{row['row_id']}",
            row["name"],
            policy,
            row["queue"],
            row["arguments"],
            row["since"],
            cursor_id=cursor_id,
            row_id=row["row_id"],
            timing=row["timing"],
            polled=bool(row["polled"]),
            pinned=is_pinned,
            retired=row["retired"],
            declared=entry in self._table.pins,
            enabled=row["enabled"],
            disabled_at=row["disabled_at"] if is_pinned else None,
            spent=bool(row["spent"]),
            problem=row["problem"] or self._table.problems.get(entry, ""),
            next_due=row["next_due"] if row["enabled"] else None,
            marker=Marks._make(MARKS(row)) if row["marked"] else Marks(),
            left_over=self._left_over.get(cursor_id, ()),
        )
        return self._with_dropped(subject, self._dropped[cursor_id]) if cursor_id in self._dropped else subject

    def _with_dropped(self, subject: Subject, tail: Row) -> Subject:
        first = tail["first"]
        if tail["longer"] and subject.since and (table := subject.timetable):  # The schedule says where it began.
            first = min(first, table.after(max(subject.since, subject.marker.last_slot or subject.since)) or first)
        return subject._replace(dropped=Dropped(tail["slots"], first, tail["last"]))

    def _read_unseen(self, unseen: dict[int, Row]) -> None:
        """A row that no owner has read still owes its slots, counted from its last run or its last edit."""
        for row in rows.read(unseen):
            start = min(row.last_run_at or row.date_changed, self._now)
            cursor = Cursor(position=start, since=start)
            cursors.read(cursor, row, self._now)
            slots.look_ahead(cursor)
            unseen[row.id].update(
                timing=cursor.timing and json.dumps(cursor.timing),
                problem=cursor.problem,
                since=start,
                next_due=cursor.next_due,
                arguments=cursor.arguments,
                queue=cursor.options.get("queue"),
            )

    def _without_rows(self, found: list[Row]) -> Iterator[Subject]:
        present = {row[column] for row in found for column in ("name", "entry")}
        for name in sorted({*self._table.pins, *self._table.problems} - present):
            pin = self._table.pins.get(name, {})
            yield self._subject(
                f"entry:{name}",
                name,
                self._policy(pin.get("task", name)),
                pin.get("queue"),
                pinned=True,
                declared=True,
                problem=self._table.problems.get(name, ""),
            )

    def _of_jobs(self, periodic: list[Subject]) -> Iterator[Subject]:
        """A job with a schedule is judged here as well once it has been enqueued."""
        names, scheduled = {subject.name for subject in periodic}, {subject.job for subject in periodic}
        used = {key[4:] for key in (*self._enqueued, *self._tickets, *self._unsettled) if key.startswith("job:")}
        known = registry.jobs().keys()
        for job in sorted(used | (known - scheduled)):
            key = Marker.of_job(job)
            markers = [Marks._make(MARKS(row)) for row in self._enqueued.get(key, ())]
            marker = max(
                markers, key=lambda marks: marks.last_run.timestamp() if marks.last_run else 0, default=Marks()
            )
            name = f"{job} (enqueued)" if job in names else job
            subject = self._subject(key, name, self._policy(job), periodic=False, marker=marker)
            if job in known or key in self._tickets or subject.unsettled:  # Else its code is gone, and owes nothing.
                yield subject

    def _subject(
        self,
        key: str,
        name: str,
        policy: Policy,
        queue: str | None = None,
        arguments: str | None = None,
        since: datetime | None = None,
        **facts: Any,
    ) -> Subject:
        queue = self._queue(policy, queue, arguments)
        if tickets := self._tickets.get(key):
            facts["work"] = work = _work(tickets)
            queue = next((t["queue"] for t in tickets if t["counts"] and t["oldest_due"] == work.oldest_due), queue)
        for row in self._retries.get(key, ()):
            facts["retry"] = Retry(row["strikes"], row["since"], row["outcome"], row["reason"])
        if found := self._unsettled.get(key):
            facts |= {column: sum(row[column] for row in found) for column in ("unsettled", "uncertain")}
        for pause in filter(None, (self._pauses.get(policy.group), self._pauses.get(facts.get("cursor_id")))):
            if pause.until is None or pause.until > self._now:
                facts["pause"] = pause
            else:
                since = max(since or pause.until, pause.until)
        return Subject(key, name, policy, queue, since=since, **facts)

    def _queue(self, policy: Policy, queue: str | None, arguments: str | None) -> str:
        """Celery's router is slow. With no routes, tasks that ask for the same queue get the same answer."""
        asked = queue, policy.queue, policy.deployment, getattr(self._tasks.get(policy.name), "queue", None)
        question = (policy.name, queue, arguments) if self._has_routes else asked
        if question not in self._queues:
            self._queues[question] = queue or ""
            with suppress(Exception):  # The project's own router. The owner reports the row as broken.
                self._queues[question] = queue_of(policy, arguments or NO_ARGUMENTS, {"queue": queue})
        return self._queues[question]

    def _by_key(self, found: list[Row]) -> dict[str, list[Row]]:
        """What is stored under a job's previous name counts for the job."""
        grouped = defaultdict(list)
        for row in found:
            cursor_id = row.get("cursor_id")
            key = Marker.of_cursor(cursor_id) if cursor_id else Marker.of_job(self._policy(row["job"]).name)
            grouped[key].append(row)
        return dict(grouped)


def _with_times(found: list[Row], columns: list[str]) -> list[Row]:
    for row in found:
        for column in columns:
            if text := row[column]:
                row[column] = datetime.fromisoformat(text)
    return found


def _work(tickets: list[Row]) -> Work:
    counted = [row for row in tickets if row["counts"]]
    return Work(
        waiting=sum(row["waiting"] for row in counted),
        running=sum(row["running"] for row in counted),
        retrying=sum(row["retrying"] for row in counted),
        oldest_due=earliest(counted, "oldest_due"),
        next_due=earliest(counted, "next_due"),
        started_at=earliest(counted, "started_at"),
        blocking=any(row["blocking"] for row in tickets),
        unbounded_since=earliest(tickets, "unbounded_since"),
    )
