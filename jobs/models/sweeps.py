"""How far each sweep of a run has come."""

from django.db import models

from jobs.models.base import LOOSE, Model

__all__ = ["Sweep"]


class Sweep(Model):
    run = models.ForeignKey("Run", related_name="sweeps", db_index=False, **LOOSE)
    name = models.TextField()
    done = models.BigIntegerField(default=0)
    already_done = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)
    left_over = models.BigIntegerField(default=0)
    fence = models.IntegerField(default=0, help_text="The fence of the last attempt that made progress.")

    class Meta(Model.Meta):
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="teei_one_sweep_per_name")]

    @classmethod
    def progressed(cls, run_id: object, fence: int) -> bool:
        """Whether the attempt with this fence moved any sweep of its run forward."""
        return cls.objects.filter(run_id=run_id, fence=fence).exists()
