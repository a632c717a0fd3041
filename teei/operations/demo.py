from django.db import transaction
from django.utils import timezone

from teei.evenhall import demo as evenhall
from teei.mentorship import demo as mentorship
from teei.operations.models import Feature, FeatureFlag
from teei.probes import demo as probes
from teei.tutoring import demo as tutoring


@transaction.atomic
def populate() -> bool:
    """Adds only what is missing. Returns whether that was a new timetable, as it is once the last has run out."""
    now = timezone.now().replace(second=0, microsecond=0)
    for feature in Feature:
        FeatureFlag.objects.get_or_create(feature=feature)
    is_new = tutoring.populate(now)
    mentorship.populate(now)
    probes.populate()
    evenhall.populate()
    return is_new
