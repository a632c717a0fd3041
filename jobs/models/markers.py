"""What each periodic task, and each enqueued job, last did. Pruning history leaves this alone."""

from django.db import models

from teei.jobs.models.base import Model
from teei.jobs.models.runs import Outcome


class Marker(Model):
    """Written when a scheduled or enqueued run ends. Skips, backfills and manual runs prove nothing, so write none.

    A steady stream of successes of one enqueued job moves it once a second, so that workers do not queue for the row.
    """

    subject = models.TextField(primary_key=True)
    last_outcome = models.TextField(choices=Outcome, null=True)
    last_reason = models.TextField(db_default="")
    last_slot = models.DateTimeField(null=True)
    last_run = models.DateTimeField(null=True)
    last_completed = models.DateTimeField(null=True)
    last_success = models.DateTimeField(null=True)
    last_success_slot = models.DateTimeField(null=True)
    last_degraded = models.DateTimeField(null=True)
    degraded_since = models.DateTimeField(null=True)
    failures = models.IntegerField(db_default=0, help_text="Runs in a row that failed or were left uncertain.")
    failing_since = models.DateTimeField(null=True)
    last_undispatched = models.DateTimeField(null=True)
    last_stray = models.DateTimeField(null=True, help_text="When a tick from a stock beat was last suppressed.")
    strays = models.BigIntegerField(db_default=0)

    @staticmethod
    def of_cursor(cursor_id: int) -> str:
        return f"cursor:{cursor_id}"

    @staticmethod
    def of_job(name: str) -> str:
        return f"job:{name}"
