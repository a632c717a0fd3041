"""What a monitor outside needs to know of the periodic task that a run belongs to."""

from typing import NamedTuple

from teei.jobs.models import Cursor
from teei.jobs.policies import registry
from teei.jobs.policies.policy import Policy
from teei.jobs.timetable import Timetable


class Monitored(NamedTuple):
    name: str
    timetable: Timetable | None
    policy: Policy


def monitored(cursor_id: int, job: str) -> Monitored:
    cursor = Cursor.objects.only("name", "timing").get(pk=cursor_id)
    return Monitored(cursor.name, cursor.timetable, registry.policy(job))
