"""An operation on many runs, in words, for the commands and the admin."""

from typing import Any
from uuid import UUID

from django.db.models import Count

from teei.jobs.models import Alias, Bulk, BulkPart, Origin, Ticket
from teei.jobs.reports import history

PAST = {"retry": "Queued {} again.", "cancel": "Cancelled {}.", "settle": "Settled {}."}
ONLY_UNSETTLED = (
    "Runs that are uncertain, or that someone has settled or cancelled, count only if you ask for that state."
)
STOP_IT_FIRST = "To stop a job that enqueues itself, pause it first."


def runs(number: int) -> str:
    return f"{number:,} run{'s' * (number != 1)}"


def nothing_to_do(bulk: Bulk) -> str:
    return f"There is nothing to {bulk.verb} among {bulk.description}." + f" {rule(bulk)}".rstrip()


def rule(bulk: Bulk) -> str:
    """What the count left out unasked."""
    if bulk.verb == "cancel" or bulk.filters.get("state", "") not in ("", "unsettled", "failed", "undispatched"):
        return ""
    return ONLY_UNSETTLED if bulk.verb == "retry" else "Uncertain runs count only if you ask for that state."


def account(bulk: Bulk) -> list[str]:
    """What it has done."""
    lines = [PAST[bulk.verb].format(runs(bulk.done))]
    if bulk.held:
        lines.append(f"A pause held {runs(bulk.held)} back, and each waits for the pause to end.")
    if bulk.left_alone:
        refused = f", or were refused: {bulk.refusal}" if bulk.refusal else "."
        lines.append(f"Left {runs(bulk.left_alone)} alone that had changed since the count{refused}")
    if bulk.ended_at and bulk.rest:
        lines.append(f"It was stopped, and did not reach {runs(bulk.rest)}.")
    return lines


def newcomers(bulk: Bulk, matching_now: int) -> str:
    """After a cancel, runs that still match have come since the count."""
    if bulk.verb != "cancel" or bulk.rest or not matching_now:
        return ""
    return f"Not cancelled, and matching now: {runs(matching_now)}. {STOP_IT_FIRST}"


def pause_would_hold(job: str, origin: str = "") -> str:
    tickets = Ticket.objects.filter(job__in=Alias.family(job)).exclude(origin=Origin.MANUAL)
    tickets = tickets.filter(origin=origin) if origin in Origin.values else tickets
    found = tickets.aggregate(live=Count("pk"), running=Count("claimed_at"))
    waiting = runs(found["live"] - found["running"])
    rest = f" It lets the attempts of {runs(found['running'])} finish." * bool(found["running"])
    return f"A pause of {job} holds back {waiting} now, and any that come.{rest}"


def has_enqueued_runs(job: str) -> bool:
    return Ticket.objects.filter(job=job, origin=Origin.ENQUEUE).exists()


def get(bulk_id: UUID) -> Bulk | None:
    return Bulk.objects.filter(pk=bulk_id).first()


def unfinished(most: int) -> list[Bulk]:
    return list(Bulk.objects.filter(confirmed_at__isnull=False, ended_at=None).order_by("confirmed_at")[:most])


def sample(bulk: Bulk, most: int) -> list[Any]:
    """The oldest of its runs."""
    first = BulkPart.objects.filter(bulk=bulk).order_by("pk").first()
    return list(history.runs().filter(pk__in=sorted(first.runs)[:most] if first else []).order_by("pk"))
