"""What people did to jobs, and why."""

from datetime import datetime
from typing import Any

from django.db import models
from django.db.models import Q

from teei.jobs.models.base import LOOSE, Model
from teei.jobs.models.runs import Origin


class BasePause(Model):
    """A stretch of time in which something starts nothing. Resuming ends the stretch."""

    since = models.DateTimeField()
    until = models.DateTimeField(null=True)
    who = models.TextField()
    why = models.TextField()

    #: What it holds: one of these.
    cursor_id: Any = None
    group: Any = None
    job: Any = None

    class Meta(Model.Meta):
        abstract = True

    @classmethod
    def reaching_past(cls, moment: datetime) -> models.QuerySet[Any]:
        return cls.objects.filter(Q(until=None) | Q(until__gt=moment))

    @property
    def opening(self) -> str:
        """How a sentence about a task that it holds begins."""
        raise NotImplementedError

    @property
    def account(self) -> str:
        """Who paused what, and why, as a sentence."""
        return f"{self.opening} by {self.who}: “{self.why}”." if self.why else f"{self.opening} by {self.who}."

    def covers(self, cursor_id: int | None, group: str, job: str) -> bool:
        """Whether it holds the slots of that periodic task."""
        raise NotImplementedError


class Pause(BasePause):
    """Of a periodic task, or of a group."""

    cursor = models.ForeignKey("Cursor", null=True, related_name="pauses", **LOOSE)
    group = models.TextField(null=True)

    @property
    def opening(self) -> str:
        return f"Its group, {self.group}, was paused" if self.group else "Paused"

    def covers(self, cursor_id: int | None, group: str, job: str) -> bool:
        return self.group == group if self.cursor_id is None else self.cursor_id == cursor_id


class JobPause(BasePause):
    """Of a job. It has a table of its own because release 1 fails on a pause that has a column more."""

    ORIGINS = (Origin.ENQUEUE, Origin.SCHEDULE)

    job = models.TextField()
    origin = models.TextField(db_default="", help_text="If set, it holds only the runs of that origin.")

    class Meta(Model.Meta):
        indexes = [models.Index(fields=["job"], name="teei_pause_of_job")]

    @property
    def opening(self) -> str:
        if not self.origin:
            return f"Its job, {self.job}, was paused"
        return f"The {'enqueued' if self.origin == Origin.ENQUEUE else 'scheduled'} runs of {self.job} were paused"

    def covers(self, cursor_id: int | None, group: str, job: str) -> bool:
        return self.job == job and self.origin in ("", Origin.SCHEDULE)


class Action(Model):
    """One line of the operators' log."""

    at = models.DateTimeField()
    verb = models.TextField()
    target = models.TextField()
    cursor = models.ForeignKey("Cursor", null=True, related_name="actions", **LOOSE)
    run = models.ForeignKey("Run", null=True, related_name="actions", **LOOSE)
    who = models.TextField()
    why = models.TextField()

    class Meta(Model.Meta):
        ordering = ["at"]


class Submission(Model):
    """A form that was posted in the admin, kept so that posting it again does nothing."""

    id = models.UUIDField(primary_key=True, help_text="A digest of the request.")
    at = models.DateTimeField()
    destination = models.TextField(db_default="", help_text="Where its answer led. Empty until it has finished.")
    said = models.TextField(db_default="")
