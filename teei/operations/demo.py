from django.db import transaction
from django.utils import timezone
from django.utils.module_loading import import_string

from teei.evenhall import demo as evenhall
from teei.mentorship import demo as mentorship
from teei.operations.models import Feature, FeatureFlag
from teei.probes import demo as probes
from teei.schedule import PINNED
from teei.tutoring import demo as tutoring


@transaction.atomic
def populate() -> None:
    """Adds only what is missing. Once the timetable has run out, that is a new one."""
    now = timezone.now().replace(second=0, microsecond=0)
    for feature in Feature:
        FeatureFlag.objects.get_or_create(feature=feature)
    tutoring.populate(now)
    mentorship.populate(now)
    probes.populate()
    evenhall.populate()
    for entry in PINNED.values():  # So that nobody waits a quarter of an hour, or a day, to see a job work.
        import_string(entry["task"]).using(key="demo").enqueue()
