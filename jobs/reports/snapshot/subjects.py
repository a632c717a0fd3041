"""Gathers what is stored about each periodic task, each pinned entry, and each job that is enqueued."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from operator import itemgetter
from typing import Any

from teei.jobs import db
from teei.jobs.models import RunSummary
from teei.jobs.policies import registry
from teei.jobs.reports.routing import Routes
from teei.jobs.reports.snapshot import cohorts, pinned, queries
from teei.jobs.reports.snapshot.facts import TREND, UNREADABLE, Dropped, Marks, Retry, Subject, Wait, Work
from teei.jobs.reports.status import Restraints, TaskStatus
from teei.jobs.reports.tasks import RowStatus, statuses
from teei.jobs.text import summary

Row = dict[str, Any]

MARKS = itemgetter(*Marks._fields)
#: How many rows of skips are read for each periodic task.
TAIL = 10


def earliest(found: list[Row], column: str) -> datetime | None:
    return min((row[column] for row in found if row[column]), default=None)


class Subjects:
    def __init__(self, now: datetime, tickets: list[Row]) -> None:
        self._now = now
        self._table = pinned.table()
        self._policy = cache(registry.policy)
        self._routes, self._restraints = Routes(), Restraints(now)
        self._tickets = self._by_key(tickets)
        waiters = [row["waiter"] for row in tickets if row["waiter"]]
        self._waits = {row["run_id"]: row for row in db.rows(queries.WAITS, ids=waiters)} if waiters else {}
        self._retries: dict[str, list[Row]] = {}
        self._unsettled: dict[str, list[Row]] = {}

    def all(self, brief: bool, keys: Collection[str]) -> list[Subject]:
        self._retries = self._by_key(db.rows(queries.RETRIES))
        self._unsettled = self._by_key(db.rows(queries.UNSETTLED))
        kinds = cohorts.find(self._now, self._apart(keys), self._routes.by_arguments) if brief else None
        found = db.rows(queries.PERIODIC, now=self._now, names=None if kinds is None else list(kinds))
        periodic = self._of_rows(found, everyone=not brief)
        if kinds:
            periodic = [each._replace(alike=alike) if (alike := kinds[each.name]) else each for each in periodic]
        periodic += self._without_rows(found)
        return [*periodic, *self._of_jobs(periodic)]

    def named(self, names: list[str]) -> list[Subject]:
        return self._of_rows(db.rows(queries.PERIODIC, now=self._now, names=names), everyone=False)

    def _apart(self, keys: Collection[str]) -> cohorts.Apart:
        """Those with a live run, a pause or an entry, with a run that somebody must deal with, and those asked for."""
        pending = [key for key, rows in self._unsettled.items() if any(r["uncertain"] or r["expired"] for r in rows)]
        entries = [key.removeprefix("entry:") for key in keys if key.startswith("entry:") and "\0" not in key]
        return cohorts.Apart(
            cursors=[*_ids("cursor", [*keys, *self._tickets, *pending]), *self._restraints.cursors],
            rows=_ids("row", keys),
            names=[*self._table.pins, *self._table.problems, *entries],
            unsettled=_ids("cursor", self._unsettled),
        )

    def _of_rows(self, found: list[Row], everyone: bool) -> list[Subject]:
        ids = None if everyone else [row["cursor_id"] for row in found if row["cursor_id"]]
        dropped = {row["cursor_id"]: row for row in db.rows(queries.DROPPED, ids=ids, tail=TAIL)}
        left_over = {row["cursor_id"]: row["left_over"] for row in db.rows(queries.LEFT_OVER, ids=ids, trend=TREND)}
        unseen = self._unseen([row["row_id"] for row in found if _is_unseen(row)])
        subjects = []
        for row in found:
            try:
                status = (
                    (unseen.get(row["row_id"]) or statuses(self._now, [row["row_id"]])[0]) if _is_unseen(row) else None
                )
                subject = self._of_row(row, status, tuple(left_over.get(row["cursor_id"], ())))
                subjects.append(_with_dropped(subject, tail) if (tail := dropped.get(row["cursor_id"])) else subject)
            except UNREADABLE as error:
                task = TaskStatus(self._policy(row["job"]), [], False)
                ours = {"cursor_id": row["cursor_id"], "row_id": row["row_id"]}
                subjects.append(Subject(_key(row), row["name"], task, "", unreadable=summary(error), **ours))
        return subjects

    def _unseen(self, row_ids: list[int]) -> dict[int, RowStatus]:
        """Empty if one of them cannot be read. Each is then read alone."""
        with suppress(*UNREADABLE):
            return {task.row.id: task for task in statuses(self._now, row_ids)} if row_ids else {}
        return {}

    def _of_row(self, row: Row, unseen: RowStatus | None, left_over: tuple[int, ...]) -> Subject:
        """Its cursor says how far the owner has come. A row that no owner has read must speak for itself."""
        cursor_id, entry = row["cursor_id"], row["entry"] or row["name"]
        task = unseen or self._status(row)
        task.problem = task.problem or self._table.problems.get(entry, "")
        if unseen:
            row.update(since=task.position, arguments=unseen.cursor.arguments, queue=unseen.cursor.options.get("queue"))
        return self._subject(
            _key(row),
            row["name"],
            task,
            self._routes.queue(task.policy, row["queue"], row["arguments"]),
            row["since"],
            cursor_id=cursor_id,
            row_id=row["row_id"],
            polled=bool(row["polled"]),
            declared=entry in self._table.pins,
            disabled_at=row["disabled_at"] if row["entry"] and not task.retired else None,
            marker=Marks._make(MARKS(row)) if row["marked"] else Marks(),
            left_over=left_over,
        )

    def _status(self, row: Row) -> TaskStatus:
        policy = self._policy(row["job"])
        return TaskStatus(
            policy,
            *self._restraints.on(policy, row["cursor_id"]),
            enabled=row["enabled"],
            retired=row["retired"],
            problem=row["problem"],
            timing=row["timing"],
            one_off=row["one_off"],
            ticked=row["ticked"],
            last_slot=row["ran_at"],
            position=row["position"],
            starts_at=row["starts_at"],
            ends_at=row["ends_at"],
            next_due=row["next_due"],
        )

    def _without_rows(self, found: list[Row]) -> Iterator[Subject]:
        present = {row[column] for row in found for column in ("name", "entry")}
        for name in sorted({*self._table.pins, *self._table.problems} - present):
            pin = self._table.pins.get(name, {})
            policy = self._policy(pin.get("task", name))
            task = TaskStatus(policy, *self._restraints.on(policy), problem=self._table.problems.get(name, ""))
            queue = self._routes.queue(policy, pin.get("queue"))
            yield self._subject(f"entry:{name}", name, task, queue, declared=True)

    def _of_jobs(self, periodic: list[Subject]) -> Iterator[Subject]:
        """A job with a schedule is judged here as well once it has been enqueued."""
        names = {name for subject in periodic for name in subject.names}
        scheduled, enqueued = {subject.job for subject in periodic}, self._by_key(db.rows(queries.ENQUEUED))
        used = {key[4:] for key in (*enqueued, *self._tickets, *self._unsettled) if key.startswith("job:")}
        known = registry.jobs().keys()
        jobs = sorted(used | (known - scheduled))
        ended_as = {row["job"]: row["outcome"] for row in db.rows(queries.ENDED_AS, jobs=jobs)}
        for job in jobs:
            key = RunSummary.of_job(job)
            stored = sorted(enqueued.get(key, ()), key=lambda row: row["job"] != job)
            markers = [Marks._make(MARKS(row)) for row in stored]
            marker = max(
                markers, key=lambda marks: marks.last_run.timestamp() if marks.last_run else 0, default=Marks()
            )
            name = f"{job} (enqueued)" if job in names else job
            policy = self._policy(job)
            task = TaskStatus(policy, *self._restraints.on(policy), periodic=False)
            # Its runs know better than a router that is asked without their arguments.
            queue = "" if key in self._tickets else self._routes.queue(policy)
            subject = self._subject(key, name, task, queue, marker=marker, ended_as=ended_as[job])
            if job in known or key in self._tickets or subject.unsettled:  # Else its code is gone, and owes nothing.
                yield subject

    def _subject(
        self, key: str, name: str, task: TaskStatus, queue: str, since: datetime | None = None, **facts: Any
    ) -> Subject:
        if tickets := self._tickets.get(key):
            facts["work"], facts["wait"] = _work(tickets), self._wait(tickets)
            queue = _queue_of_oldest(tickets) or queue
            for row in tickets:  # A run that its router has yet to place adds to the load of the likeliest queue.
                row["queue"] = row["queue"] or queue
        for row in self._retries.get(key, ()):
            facts["retry"] = Retry(row["failures_in_a_row"], row["since"], row["outcome"], row["reason"])
            work = facts.get("work", Work())
            facts["work"] = work._replace(retrying=work.retrying + row["retrying"])
        if found := self._unsettled.get(key):
            facts |= {column: sum(row[column] for row in found) for column in ("unsettled", "uncertain", "expired")}
            facts["unsettled_error"] = max(row["error"] or "" for row in found)
        for resumed in self._restraints.resumed(task.policy, facts.get("cursor_id")):
            since = max(since or resumed, resumed)
        return Subject(key, name, task, queue, since=since, **facts)

    def _wait(self, tickets: list[Row]) -> Wait | None:
        found = [(self._waits[row["waiter"]], row["counts"]) for row in tickets if row["waiter"]]
        if not (waits := [wait for wait, counts in found if counts or wait["exclusive"]]):
            return None
        first = min(waits, key=lambda wait: (not wait["exclusive"], wait["started_at"]))
        child_job = first["child_job"] and self._policy(first["child_job"]).name
        return Wait(first["kind"], first["started_at"], first["due_at"], first["exclusive"], child_job)

    def _by_key(self, found: list[Row]) -> dict[str, list[Row]]:
        """What is stored under a job's previous name counts for the job."""
        grouped = defaultdict(list)
        for row in found:
            cursor_id = row.get("cursor_id")
            key = RunSummary.of_cursor(cursor_id) if cursor_id else RunSummary.of_job(self._policy(row["job"]).name)
            grouped[key].append(row)
        return dict(grouped)


def _key(row: Row) -> str:
    return RunSummary.of_cursor(row["cursor_id"]) if row["cursor_id"] else f"row:{row['row_id']}"


def _ids(kind: str, keys: Collection[str]) -> list[int]:
    """A key may come from an address."""
    numbers = (key[len(kind) + 1 :] for key in keys if key.startswith(f"{kind}:"))
    return [int(number) for number in numbers if number.isdecimal() and len(number) < 19]


def _is_unseen(row: Row) -> bool:
    return not row["timing"] and not row["problem"]


def _with_dropped(subject: Subject, tail: Row) -> Subject:
    first = tail["first"]
    if tail["longer"] and subject.since and (table := subject.task.timetable):  # The schedule says where it began.
        first = min(first, table.after(max(subject.since, subject.marker.last_slot or subject.since)) or first)
    return subject._replace(dropped=Dropped(tail["slots"], first, tail["last"]))


def _queue_of_oldest(tickets: list[Row]) -> str:
    placed = [row for row in tickets if row["queue"] and (row["counts"] or not row["cursor_id"])]
    oldest = earliest(placed, "oldest_due")
    return next((row["queue"] for row in placed if row["oldest_due"] == oldest), "")


def _work(tickets: list[Row]) -> Work:
    counted = [row for row in tickets if row["counts"]]
    return Work(
        waiting=sum(row["waiting"] for row in counted),
        ready=sum(row["ready"] for row in counted),
        are_children={row["are_children"] for row in counted if row["waiting"]} == {True},
        running=sum(row["running"] for row in counted),
        oldest_due=earliest(counted, "oldest_due"),
        next_due=earliest(counted, "next_due"),
        started_at=earliest(counted, "started_at"),
        blocking=any(row["blocking"] for row in tickets),
        unbounded_since=earliest(tickets, "unbounded_since"),
        stalled_since=earliest(tickets, "stalled_since"),
        unsendable=sum(row["unsendable"] for row in tickets),
        send_error=max(row["send_error"] or "" for row in tickets),
    )
