"""What a run has done so far, so that it can start again from its top: its steps, its children, and its progress."""

from django.db import models

from teei.jobs.models.base import LOOSE, Model


class FlowStep(Model):
    """A step that is done, or a sleep that has begun."""

    class Kind(models.TextChoices):
        STEP = "step"
        CALL = "call"
        SLEEP = "sleep"
        SPREAD = "spread", "The choice of a spread's spans"

    pk = models.CompositePrimaryKey("run", "name")
    run = models.ForeignKey("Run", related_name="steps", db_index=False, **LOOSE)
    name = models.TextField()
    kind = models.TextField(choices=Kind)
    fence = models.IntegerField(help_text="Of the attempt that stored it.")
    result_json = models.TextField()
    degraded = models.TextField(db_default="", help_text="Why it degraded its run, a reason to a line.")
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(help_text="A sleep's may be still to come.")


class Child(Model):
    """Makes a run its parent's child. `Run.parent` alone says only who enqueued it."""

    run = models.OneToOneField("Run", primary_key=True, related_name="as_child", **LOOSE)
    parent = models.ForeignKey("Run", related_name="started", db_index=False, **LOOSE)
    number = models.IntegerField(help_text="In the order started, from 1.")
    depth = models.IntegerField(help_text="How many runs are above it.")
    slot = models.DateTimeField(help_text="Its parent's. The run's own is when it was due, which health goes by.")
    name = models.TextField(help_text="If it has one, that identifies it. Else its job and its digest do.")
    digest = models.UUIDField(help_text="Of its tenant, and of its name or else its arguments.")
    waits_before = models.IntegerField(help_text="How many waits for unnamed children its parent had passed.")
    fence = models.IntegerField(help_text="Of the parent's attempt that last started it.")
    awaited = models.BooleanField(db_default=False, help_text="Its parent's latest wait found it live.")
    redo = models.BooleanField(db_default=False, help_text="An operator retried its parent, which will reopen it.")

    class Meta(Model.Meta):
        constraints = [models.UniqueConstraint(fields=["parent", "number"], name="teei_children_in_order")]


class Stop(Model):
    """A run that is to end as cancelled. It is not on the ticket, so that a whole flow is stopped with no lock."""

    pk = models.CompositePrimaryKey("run", "at_once")
    run = models.ForeignKey("Run", related_name="+", db_index=False, **LOOSE)
    at_once = models.BooleanField(help_text="A run above it was cancelled, so nothing in flight is waited for.")
    reason = models.TextField()


class RunProgress(Model):
    """What a run last said of itself."""

    run = models.OneToOneField("Run", primary_key=True, related_name="progress", **LOOSE)
    at = models.DateTimeField()
    done = models.FloatField(null=True, help_text="Null if it has never called run.progress.")
    total = models.FloatField(null=True)
    text = models.TextField()
    step = models.TextField(help_text="The step that it is in, or that failed. One that is soon done is never noted.")
    step_since = models.DateTimeField(null=True)
