from teei.jobs.models import Attempt
from tests.chaos.audit import most_at_once


def peak(task):
    return most_at_once(Attempt.objects.filter(run__job=task.name).values_list("started_at", "ended_at"))
