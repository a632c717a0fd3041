"""What each periodic task, and each enqueued job, last did. Pruning history leaves this alone."""

from django.db import models

from teei.jobs.models.base import LOOSE, Model
from teei.jobs.models.runs import Run, RunOutcome


class RunSummary(Model):
    """Written when a scheduled or enqueued run ends. Skips, backfills and manual runs prove nothing, so write none.

    The last run is the one with the latest slot, whenever it ended.

    A steady stream of successes of one enqueued job moves it once a second, so that workers do not queue for the row.
    """

    subject = models.TextField(primary_key=True)
    last_outcome = models.TextField(choices=RunOutcome, null=True)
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
    failed_as = models.TextField(null=True, help_text="The outcome of the latest of the failures.")
    error = models.TextField(null=True, help_text="Its reason.")
    cleared_slot = models.DateTimeField(null=True, help_text="No failure of an earlier slot counts.")
    swept_slot = models.DateTimeField(null=True, help_text="The last slot, if its sweeps left nothing over.")
    listed = models.IntegerField(null=True, db_default=0, help_text="Unless it equals failures, setbacks are stale.")
    last_undispatched = models.DateTimeField(null=True)
    last_stray = models.DateTimeField(null=True, help_text="When a tick from a stock beat was last suppressed.")
    strays = models.BigIntegerField(db_default=0)

    class Meta(Model.Meta):
        db_table = "teei_jobs_marker"

    @staticmethod
    def of_cursor(cursor_id: int) -> str:
        return f"cursor:{cursor_id}"

    @staticmethod
    def of_job(name: str) -> str:
        return f"job:{name}"


class Setback(Model):
    """A run that a summary counts: one of its failures in a row, or a degraded run since its last success.

    With these, a run that ends out of turn costs a few probes, however long the row of failures is.
    """

    pk = models.CompositePrimaryKey("run", "subject")
    run = models.ForeignKey(Run, related_name="+", db_index=False, **LOOSE)
    subject = models.TextField()
    failed = models.BooleanField()
    slot = models.DateTimeField()
    since = models.DateTimeField(help_text="When its first attempt that failed, or was degraded, ended.")
    outcome = models.TextField()
    reason = models.TextField()

    class Meta(Model.Meta):
        indexes = [models.Index(fields=["subject", "failed", "slot"], name="teei_setback_in_order")]
