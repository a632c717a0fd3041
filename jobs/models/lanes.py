"""What a lane needs to keep its rates, and to let its partitions take turns."""

from django.db import models

from teei.jobs.models.base import Model


class Start(Model):
    """A run's first claim, for as long as it counts against a rate."""

    pk = models.CompositePrimaryKey("lane", "partition", "at")
    lane = models.TextField()
    partition = models.TextField(help_text="Empty for the rate of the whole lane.")
    at = models.DateTimeField()
    number = models.BigIntegerField(help_text="One more than the last, so two rows tell how many lie between them.")
    until = models.DateTimeField()


class Turn(Model):
    """A partition's place in line. It may have several, or one and no run: admission tidies up when it comes to it."""

    id = models.BigAutoField(primary_key=True)
    lane = models.TextField()
    partition = models.TextField()
    stream = models.TextField()
    at = models.DateTimeField()
    rate = models.TextField(null=True, help_text="The partition's rate, if that has put it off.")

    class Meta(Model.Meta):
        indexes = [
            models.Index(fields=["stream", "at", "id"], name="teei_turn_in_line"),
            models.Index(fields=["lane", "partition"], name="teei_turn_of_partition"),
            models.Index(fields=["lane", "rate"], condition=models.Q(rate__isnull=False), name="teei_turn_put_off"),
        ]
