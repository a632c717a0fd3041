from itertools import product
from operator import methodcaller

from django.conf import settings

from teei.common.meetings import REMINDERS, ROLES, Meetings
from teei.jobs import GiveUp, Run


def remind(run: Run, meetings: Meetings) -> None:
    """One reminder for each meeting, recipient and kind."""
    if not settings.SITE_URL:
        raise GiveUp(
            "SITE_URL is not set, so no reminder was sent: its link would not work. Set it to the site's address."
        )
    for kind, role in product(REMINDERS, ROLES):
        run.sweep(
            meetings.to_remind(kind, run.slot),
            methodcaller("send_link", role, "reminder", f"{kind}-reminder"),
            key=methodcaller("key", role, kind),
            name=f"{kind}-{role}",
            on_error="continue",
        )
