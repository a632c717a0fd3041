"""The beats and workers, and what each is running."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from teei.jobs import db
from teei.jobs.models import Lease, Node

#: One that has gone is listed for this long. Where workers come and go, there may be very many.
GONE_FOR, MOST_GONE = timedelta(days=1), 50

RUNNING = """
SELECT t.run_id, t.worker, t.task_id, coalesce(c.name, t.job) AS name, t.claimed_at,
    t.lease_until <= %(now)s AS lapsed
FROM teei_jobs_ticket t LEFT JOIN teei_jobs_cursor c ON c.id = t.cursor_id
WHERE t.claimed_at IS NOT NULL ORDER BY t.claimed_at
"""


@dataclass(frozen=True)
class Process:
    node: Node
    state: str
    #: Its attempts, the oldest first.
    running: list[dict[str, Any]]


@dataclass(frozen=True)
class Fleet:
    alive: list[Process]
    #: The most recently seen first.
    gone: list[Process]
    #: Attempts that no listed worker holds, such as direct calls.
    elsewhere: list[dict[str, Any]]


def fleet(now: datetime) -> Fleet:
    heavy = ("tasks", "refused", "holds", "demand")
    alive = list(Node.alive(now).defer(*heavy).order_by("name", "started_at"))
    recent = Node.objects.filter(last_seen__gt=now - GONE_FOR).exclude(pk__in=[node.pk for node in alive])
    gone = list(recent.defer(*heavy).order_by("-last_seen")[:MOST_GONE])
    owner = Lease.objects.filter(expires_at__gt=now).values_list("node", flat=True).first()

    # A worker that restarts keeps its name, and what it ran before is not the new one's.
    workers: dict[str, list[Node]] = defaultdict(list)
    for node in sorted((*alive, *gone), key=lambda node: node.started_at, reverse=True):
        workers[node.name].append(node)
    running: dict[Any, list[dict[str, Any]]] = defaultdict(list)
    for attempt in db.rows(RUNNING, now=now):
        named = workers.get(attempt["worker"], []) if attempt["task_id"] else []
        # A child may claim a run just before its worker first reports.
        holder = next(
            (node for node in named if node.started_at <= attempt["claimed_at"]), named[-1] if named else None
        )
        running[holder and holder.pk].append(attempt)
    return Fleet(
        [Process(node, _doing(node, node.pk == owner, bool(running[node.pk])), running[node.pk]) for node in alive],
        [Process(node, _why_gone(node), running[node.pk]) for node in gone],
        running[None],
    )


def _doing(node: Node, is_owner: bool, is_busy: bool) -> str:
    if node.broker_error:
        return "cut off"
    if node.kind == Node.Kind.WORKER:
        return "busy" if is_busy else "idle"
    return "owner" if is_owner else "standby" if node.deployment == node.owner else "bystander"


def _why_gone(node: Node) -> str:
    return "died" if node.died_at else "stopped" if node.stopped else "silent"
