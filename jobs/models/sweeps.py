"""How far each sweep of a run has come, and which rows attempts have claimed."""

from django.db import models

from teei.jobs.models.base import LOOSE, Model


class Sweep(Model):
    """Brought up to date about once a second, and whenever the sweep stops. What came since is in its steps."""

    run = models.ForeignKey("Run", related_name="sweeps", db_index=False, **LOOSE)
    name = models.TextField()
    model = models.TextField(default="", help_text="The label of the model that it walks.")
    limit = models.BigIntegerField(null=True)
    done = models.BigIntegerField(default=0)
    already_done = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)
    left_over = models.BigIntegerField(default=0, help_text="Rows that it had not reached when it last stopped.")
    finished = models.BooleanField(default=False, help_text="It reached its end. Only its limit left rows over.")
    fence = models.IntegerField(default=0, help_text="The fence of the last attempt that made progress.")

    route = models.JSONField(null=True, help_text="Which rows it set out to visit. Dropped when it finishes.")
    position = models.TextField(null=True, help_text="Every row up to here on its route is dealt with.")

    class Meta(Model.Meta):
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="teei_one_sweep_per_name")]

    def __str__(self) -> str:
        return (
            f"{self.name or self.model}: {self.done:,} done, {self.already_done:,} already done, {self.failed:,} "
            f"failed, {self.left_over:,} left over"
        )

    @classmethod
    def progressed(cls, run_id: object, fence: int) -> bool:
        """Whether the attempt with this fence moved any sweep of its run forward."""
        stepped = Step.objects.filter(sweep=models.OuterRef("pk"), fence=fence, done__gt=0)
        return cls.objects.filter(models.Q(fence=fence) | models.Exists(stepped), run_id=run_id).exists()


class Step(Model):
    """Rows that one transaction dealt with. It commits with their effects, and goes once the position has passed it.

    If each transaction updated the sweep's own row instead, the threads of a sweep would queue for that row.
    """

    sweep = models.ForeignKey(Sweep, related_name="steps", **LOOSE)
    fence = models.IntegerField()
    number = models.BigIntegerField(help_text="Its place among the attempt's portions.")
    rows = models.TextField(help_text="Primary keys, as a JSON list.")
    done = models.IntegerField()
    already_done = models.IntegerField()
    counted = models.BooleanField(db_default=False, help_text="The sweep's counts include it.")


class BadRow(Model):
    """A row for which a sweep's function raised. The run's next attempt tries it again."""

    pk = models.CompositePrimaryKey("sweep", "row")
    sweep = models.ForeignKey(Sweep, related_name="bad_rows", db_index=False, **LOOSE)
    row = models.TextField(help_text="Its primary key.")
    attempt = models.IntegerField()
    reason = models.TextField()
    traceback = models.TextField(help_text="Kept for the first few bad rows of an attempt.")


class RowClaim(Model):
    """A row that `run.claim` leased. It binds only while the ticket has this fence, so nothing need release it."""

    pk = models.CompositePrimaryKey("table", "row")
    table = models.TextField()
    row = models.TextField(help_text="Its primary key.")
    run = models.ForeignKey("Run", related_name="+", db_index=False, **LOOSE)
    fence = models.IntegerField()
