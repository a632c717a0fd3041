"""Reads all that verdicts need, in a fixed number of queries, and writes nothing."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from celery import current_app

from teei.jobs import conf, db
from teei.jobs.models import Lease, Node
from teei.jobs.policies import lanes, registry
from teei.jobs.reports import database, limits
from teei.jobs.reports.session import one_instant
from teei.jobs.reports.snapshot import queries
from teei.jobs.reports.snapshot.facts import MOST_COUNTED, Lane, Queue, Snapshot, Subject
from teei.jobs.reports.snapshot.subjects import Row, Subjects, earliest

MOST_DEPARTED = 100
#: How many runs at the front of each backlog are looked at one by one.
FRONT = 1000


def take(now: datetime | None = None, *, brief: bool = False, keys: Collection[str] = ()) -> Snapshot:
    """`now` defaults to the database's clock.

    In a `brief` one, a periodic task stands for all that are sure to get its verdict, but for those with these `keys`.
    """
    db.require_postgresql()
    registry.load()
    with one_instant():
        now = now or db.now()
        nodes = [_readable(node) for node in Node.alive(now).order_by("name")]
        gone = Node.objects.filter(kind=Node.Kind.WORKER).exclude(pk__in=[node.pk for node in nodes])
        workers = [node for node in nodes if node.kind == Node.Kind.WORKER]
        tickets = db.rows(queries.TICKETS, now=now, front=FRONT, most=MOST_COUNTED)
        subjects = Subjects(now, tickets).all(brief, keys)
        return Snapshot(
            now=now,
            armed=conf.armed(),
            deployment=conf.deployment(),
            broker="Redis" if str(current_app.conf.broker_url).startswith(("redis", "sentinel")) else "the broker",
            database=database.condition(),
            lease=Lease.objects.first(),
            beats=[node for node in nodes if node.kind == Node.Kind.BEAT],
            workers=workers,
            departed=[*map(_readable, gone.defer("tasks", "refused").order_by("-last_seen")[:MOST_DEPARTED])],
            lanes=_lanes(tickets, now),
            queues=_queues(tickets, workers, subjects),
            subjects=subjects,
        )


def in_full(brief: Snapshot, names: list[str]) -> list[Subject]:
    """The periodic tasks with these names, for which others stand. Call in the `one_instant` that took the snapshot."""
    return Subjects(brief.now, []).named(names)


def _readable(node: Node) -> Node:
    """A list of names that is anything else counts as empty."""
    for field in {"queues", "tasks", "refused", "armed"} - node.get_deferred_fields():
        names = getattr(node, field)
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            setattr(node, field, None if field == "armed" else [])
    return node


def _lanes(tickets: list[Row], now: datetime) -> dict[str, Lane]:
    names = {*lanes.declared(), *(row["lane"] for row in tickets)} - {""}
    loads = {name: _load(tickets, "lane", name) for name in sorted(names)}
    for row in tickets:
        if row["lane"] and lanes.of(row["lane"]).seats:
            loads[row["lane"]]["running"] -= row["sharing_a_seat"]
    held = limits.holding_back([name for name, load in loads.items() if load["waiting"]], now)
    return {name: Lane(name, lanes.of(name), **load, **held.get(name, {})) for name, load in loads.items()}


def _queues(tickets: list[Row], workers: list[Node], subjects: list[Subject]) -> dict[str, Queue]:
    names = {row["queue"] for row in tickets} | {queue for worker in workers for queue in worker.queues}
    names |= {subject.queue for subject in subjects if subject.periodic and subject.task.enabled}
    return {
        name: Queue(name, tuple(w.name for w in workers if name in w.queues), **_load(tickets, "queue", name))
        for name in sorted(names - {""})
    }


def _load(tickets: list[Row], column: str, name: str) -> dict[str, Any]:
    found = [row for row in tickets if row[column] == name]
    return {
        **{count: sum(row[count] for row in found) for count in ("running", "waiting", "ready")},
        "oldest_due": earliest(found, "oldest_due"),
    }
