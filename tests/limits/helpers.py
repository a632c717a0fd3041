from teei.jobs.models import Attempt
from tests.support import driver


def let_pass(seconds):
    """For rates and turns."""
    span = {"span": f"{seconds} s"}
    driver.sql("UPDATE teei_jobs_start SET at = at - %(span)s::interval, until = until - %(span)s::interval", **span)
    driver.sql("UPDATE teei_jobs_turn SET at = at - %(span)s::interval", **span)


def first_starts(**conditions):
    return list(
        Attempt.objects.filter(fence=1, **conditions).order_by("started_at").values_list("started_at", flat=True)
    )
