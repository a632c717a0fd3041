"""The page of workers and beats."""

from collections import Counter
from typing import Any

from django.core.paginator import Paginator
from django.http import QueryDict

from teei.jobs import db
from teei.jobs.reports import Node, nodes, session
from teei.jobs.reports.nodes import Process

PAGE, RUNS_SHOWN = 100, 5
PACKAGES = ("teei", "Celery", "Django", "Python")


@session.one_instant()
def context(query: QueryDict) -> dict[str, Any]:
    now = db.now()
    fleet = nodes.fleet(now)
    workers = [each for each in fleet.alive if each.node.kind == Node.Kind.WORKER]
    beats = [each for each in fleet.alive if each.node.kind != Node.Kind.WORKER]
    page = Paginator(sorted(workers, key=lambda each: each.state != "cut off"), PAGE).get_page(query.get("page"))
    seen = Counter(pair for each in fleet.alive for pair in _versions(each.node))
    usual = {package: version for (package, version), _ in reversed(seen.most_common())}

    def row(process: Process) -> dict[str, Any]:
        node = process.node
        return {
            "node": node,
            "state": process.state,
            "host": node.host or _host_in_name(node),
            "queues": _names(node.queues),
            "armed": None if node.armed is None else _names(node.armed),
            "versions": [(name, version, version != usual.get(name, version)) for name, version in _versions(node)],
            "running": process.running[:RUNS_SHOWN],
            "count": len(process.running),
            "more": len(process.running[RUNS_SHOWN:]),
        }

    return {
        "title": "Workers",
        "tab": "workers",
        "now": now,
        "page": page,
        "workers": [row(each) for each in page],
        "beats": [row(each) for each in sorted(beats, key=lambda each: each.state != "owner")],
        "gone": [row(each) for each in fleet.gone],
        "gone_is_cut": len(fleet.gone) == nodes.MOST_GONE,
        "elsewhere": {"running": fleet.elsewhere[:RUNS_SHOWN], "more": len(fleet.elsewhere[RUNS_SHOWN:])},
        "running": sum(len(each.running) for each in workers),
        "concurrency": sum(each.node.concurrency for each in workers),
        "versions_differ": len(seen) > len(usual) or (seen and not all(each.node.versions for each in fleet.alive)),
    }


def _versions(node: Node) -> list[tuple[str, str]]:
    reported = node.versions if isinstance(node.versions, dict) else {}
    return [(package, str(reported[package])) for package in PACKAGES if reported.get(package)]


def _host_in_name(node: Node) -> str:
    """Release 1 reports no host. A worker is usually `name@host`, and a beat is `host:pid`."""
    return node.name.partition("@")[2] if node.kind == Node.Kind.WORKER else node.name.rpartition(":")[0]


def _names(stored: Any) -> list[str]:
    return [str(name) for name in stored] if isinstance(stored, list) else []
