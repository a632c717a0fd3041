"""What staff can do next with a meeting. Every button and list action is one of these."""

from collections.abc import Callable
from dataclasses import dataclass

from django.conf import settings
from django.utils import timezone

from teei.common.meetings import Meeting, Status


@dataclass(frozen=True)
class Step:
    name: str  # The meeting's method, which returns whether it was done.
    label: str
    done: str
    obstacle: Callable[[Meeting], str]  # Why it does not apply to a meeting, or nothing if it does.
    question: str = ""  # Asked first, if it cannot be taken back.
    otherwise: str = "somebody else changed it just then"  # If it is refused with no obstacle in sight.


def not_a_request(meeting: Meeting) -> str:
    return "" if meeting.status == Status.REQUESTED else "it is no longer a request"


def not_acceptable(meeting: Meeting) -> str:
    return not_a_request(meeting) or ("its start has passed" if meeting.starts_at <= timezone.now() else "")


def not_confirmed(meeting: Meeting) -> str:
    return "" if meeting.status == Status.CONFIRMED else "it is not confirmed"


def has_no_links(meeting: Meeting) -> str:
    if not settings.SITE_URL:
        return "SITE_URL is not set, so no link would work"
    return not_confirmed(meeting) or ("it is over" if meeting.ends_at <= timezone.now() else "")


TOLD = "Both people get an email. This cannot be taken back."

ACCEPT = Step("accept", "Accept", "accepted", not_acceptable, otherwise="one of the two is booked twice at that time")
DECLINE = Step("decline", "Decline", "declined", not_a_request, question=TOLD)
CANCEL = Step("cancel", "Cancel", "cancelled", not_confirmed, question=TOLD)
SEND_LINKS = Step(
    "send_links", "Send links again", "sent again", has_no_links, otherwise="the links went less than a minute ago"
)
