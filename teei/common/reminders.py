from itertools import product
from operator import methodcaller

from django.utils import timezone

from jobs import Run
from teei.common.meetings import REMINDERS, ROLES, Meetings


def remind(run: Run, meetings: Meetings) -> None:
    """One reminder for each meeting, recipient and kind."""
    for kind, role in product(REMINDERS, ROLES):
        run.sweep(
            meetings.to_remind(kind, timezone.now()),
            methodcaller("notify", role, "reminder", f"{kind}-reminder"),
            key=methodcaller("key", role, kind),
            name=f"{kind}-{role}",
            on_error="continue",
        )
