"""What people did to jobs, and why."""

from datetime import datetime

from django.db import models
from django.db.models import Q

from teei.jobs.models.base import LOOSE, Model


class Pause(Model):
    """A stretch of time in which a periodic task, or a group, starts nothing. Resuming ends the stretch."""

    cursor = models.ForeignKey("Cursor", null=True, related_name="pauses", **LOOSE)
    group = models.TextField(null=True)
    since = models.DateTimeField()
    until = models.DateTimeField(null=True)
    who = models.TextField()
    why = models.TextField()

    @classmethod
    def reaching_past(cls, moment: datetime) -> models.QuerySet["Pause"]:
        return cls.objects.filter(Q(until=None) | Q(until__gt=moment))

    @property
    def account(self) -> str:
        """Who paused what, and why, as a sentence."""
        what = f"Its group, {self.group}, was paused" if self.group else "Paused"
        return f"{what} by {self.who}: “{self.why}”." if self.why else f"{what} by {self.who}."

    def covers(self, cursor_id: int | None, group: str) -> bool:
        return self.group == group if self.cursor_id is None else self.cursor_id == cursor_id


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
