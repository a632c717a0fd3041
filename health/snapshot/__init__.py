"""Reads all that verdicts need, in a fixed number of queries, and writes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from celery import current_app

from teei.health.facts import Lane, Queue, Snapshot, Subject
from teei.health.snapshot import queries
from teei.health.snapshot.subjects import Row, Subjects, earliest
from teei.jobs import conf, db, registry
from teei.jobs.models import Lease, Node

MOST_DEPARTED = 100


def take(now: datetime | None = None) -> Snapshot:
    """`now` defaults to the database's clock."""
    db.require_postgresql()
    registry.load()
    with _one_instant():
        now = now or db.now()
        nodes = list(Node.alive(now).order_by("name"))
        gone = Node.objects.filter(kind=Node.Kind.WORKER).exclude(pk__in=[node.pk for node in nodes])
        workers = [node for node in nodes if node.kind == Node.Kind.WORKER]
        tickets = db.rows(queries.TICKETS, now=now)
        subjects = Subjects(now, tickets).all()
        return Snapshot(
            now=now,
            armed=conf.armed(),
            deployment=conf.deployment(),
            broker="Redis" if str(current_app.conf.broker_url).startswith(("redis", "sentinel")) else "the broker",
            lease=Lease.objects.first(),
            beats=[node for node in nodes if node.kind == Node.Kind.BEAT],
            workers=workers,
            departed=list(gone.defer("tasks", "refused").order_by("-last_seen")[:MOST_DEPARTED]),
            lanes=_lanes(tickets),
            queues=_queues(tickets, workers, subjects),
            subjects=subjects,
        )


@contextmanager
def _one_instant() -> Iterator[None]:
    """Else a run that ended between two queries would be in neither. A caller's transaction is used as it is."""
    if db.connection().in_atomic_block:
        yield
        return
    with db.atomic():
        db.rows(queries.BEGIN)
        yield


def _lanes(tickets: list[Row]) -> dict[str, Lane]:
    names = {*conf.lanes(), *(row["lane"] for row in tickets)} - {""}
    return {name: Lane(name, conf.seats(name), **_load(tickets, "lane", name)) for name in sorted(names)}


def _queues(tickets: list[Row], workers: list[Node], subjects: list[Subject]) -> dict[str, Queue]:
    names = {row["queue"] for row in tickets} | {queue for worker in workers for queue in worker.queues}
    names |= {subject.queue for subject in subjects if subject.periodic and subject.enabled}
    return {
        name: Queue(name, tuple(w.name for w in workers if name in w.queues), **_load(tickets, "queue", name))
        for name in sorted(names - {""})
    }


def _load(tickets: list[Row], column: str, name: str) -> dict[str, Any]:
    found = [row for row in tickets if row[column] == name]
    return {
        "running": sum(row["running"] for row in found),
        "waiting": sum(row["waiting"] for row in found),
        "oldest_due": earliest(found, "oldest_due"),
    }
