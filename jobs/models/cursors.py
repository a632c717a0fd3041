"""The owner's place in each periodic task, and which pinned table it follows."""

from django.db import models
from django.db.models import Q

from teei.jobs import timetable
from teei.jobs.models.base import LOOSE, NO_ARGUMENTS, Model


class Cursor(Model):
    """A periodic task as the owner last read it. It outlives its row, and follows a renamed entry."""

    periodic_task = models.OneToOneField("django_celery_beat.PeriodicTask", null=True, related_name="+", **LOOSE)
    name = models.TextField(db_index=True)

    # Read from the row.
    digest = models.BigIntegerField(null=True, help_text="A hash of the row as it was read; null to read it again.")
    job = models.TextField()
    enabled = models.BooleanField(default=False)
    timing = models.JSONField(null=True, help_text="What jobs.timetable.parse takes.")
    arguments = models.TextField(default=NO_ARGUMENTS)
    options = models.JSONField(default=dict)
    max_late = models.FloatField(null=True)
    starts_at = models.DateTimeField(null=True)
    ends_at = models.DateTimeField(null=True)
    one_off = models.BooleanField(default=False)
    problem = models.TextField(default="", help_text="Why the row cannot be scheduled.")

    # How far it has come.
    position = models.DateTimeField(help_text="Every slot up to here is accounted for.")
    last_slot = models.DateTimeField(null=True, help_text="The latest slot that became a run.")
    ticked = models.BooleanField(default=False, help_text="Whether we, not a stock beat, made the latest run.")
    fired = models.BigIntegerField(default=0, help_text="The row's total_run_count.")
    since = models.DateTimeField(help_text="When it was last created, enabled, mended or given new timing.")
    next_due = models.DateTimeField(null=True)
    wake_at = models.DateTimeField(null=True, help_text="When the owner next has something to do for it.")

    # Its entry in CELERY_BEAT_SCHEDULE.
    pin = models.JSONField(null=True, help_text="The entry as last applied.")
    repeat = models.DateTimeField(null=True, help_text="A slot to skip: new pinned timing put it in a spent period.")
    retired_at = models.DateTimeField(null=True)

    class Meta(Model.Meta):
        indexes = [models.Index(fields=["wake_at"], condition=Q(wake_at__isnull=False), name="teei_cursor_due")]

    def __str__(self) -> str:
        return self.name

    @property
    def timetable(self) -> "timetable.Timetable | None":
        return timetable.parse(self.timing) if self.timing else None

    @property
    def kind(self) -> str | None:
        return self.timing and self.timing["kind"]

    @property
    def zone(self) -> str:
        return self.timing["zone"] if self.timing else "UTC"

    @property
    def is_pinned(self) -> bool:
        return self.pin is not None and self.retired_at is None


class PinnedTable(Model):
    """One version of CELERY_BEAT_SCHEDULE. The version that a beat first brought later has the higher id."""

    digest = models.TextField(unique=True)
    applied = models.BooleanField(default=False)
