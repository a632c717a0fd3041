"""Other deployments' health routes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from teei.health import conf
from teei.health.causes import Cause, Severity
from teei.health.verdicts import Problem
from teei.health.watchdog.channels import digest, host_of
from teei.health.wording import sentence
from teei.jobs.outbox import fetch
from teei.jobs.outbox.http import parse_url
from teei.jobs.text import storable

TIMEOUT = 5
#: Room for ten thousand jobs.
MOST_BYTES = 4 * 1024 * 1024


def ask_all() -> list[Problem]:
    with ThreadPoolExecutor(max_workers=32) as pool:
        return list(filter(None, pool.map(_ask, conf.peers())))


def _ask(url: str) -> Problem | None:
    try:
        trouble = _trouble(url)
    except (OSError, ValueError) as error:
        trouble = f"gave no health report: {error}"
    if not trouble:
        return None
    host = host_of(url)
    reason = sentence(storable(f"the peer at {host} {trouble}", 500))
    return Problem(f"peer:{digest(url)}", f"Peer {host}", Cause.PEER, Severity.CRITICAL, reason)


def _trouble(url: str) -> str:
    """A peer's warnings are left to its own watchdog."""
    address = parse_url(url)
    token = address.password or address.username or conf.token()
    if not (token.isascii() and token.isprintable()):  # The HTTP library's own refusal would quote it.
        raise ValueError("its token has characters that a header cannot carry")
    headers = {"Authorization": f"Bearer {token}".strip()}
    reply = fetch("GET", url, timeout=TIMEOUT, headers=headers, max_bytes=MOST_BYTES)
    if reply.status not in (200, 503):
        return f"gave no health report: {reply}" + ", so check its token" * (reply.status == 401)
    match reply.json():
        case {"severity": "ok" | "warning", "jobs": list()} if reply.ok:
            return ""
        case {"severity": "critical", "jobs": list()} as report:
            return f"is critical: {_first_reason(report)}"
    return "answered with JSON that is not a health report"


def _first_reason(report: dict[str, Any]) -> str:
    match report:
        case {"problems": [{"severity": "critical", "reason": str(reason)}, *_]}:
            return reason
        case {"jobs": [{"name": str(name), "reason": str(reason)}, *_]}:
            return f"{name}: {reason}"
    return "it gave no reason"
