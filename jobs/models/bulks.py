"""One operation on many runs: what was counted, and how far it has come."""

from uuid import uuid4

from django.db import models

from teei.jobs.models.base import LOOSE, Model


class Bulk(Model):
    id = models.UUIDField(primary_key=True, default=uuid4)
    verb = models.TextField()
    filters = models.JSONField(help_text="The search that found its runs, as text.")
    description = models.TextField(help_text="The same in words.")
    counted_at = models.DateTimeField()
    total = models.IntegerField(default=0)
    kinds = models.JSONField(default=list, help_text="[job, state, count], most first.")

    confirmed_at = models.DateTimeField(null=True)
    who = models.TextField(default="")
    why = models.TextField(default="")
    succeeded = models.BooleanField(default=False, help_text="The finding for uncertain runs that it settles.")

    done = models.IntegerField(default=0)
    left_alone = models.IntegerField(default=0, help_text="Runs that changed after the count, or were refused.")
    refusal = models.TextField(default="", help_text="The latest reason for refusing one.")
    held = models.IntegerField(default=0, help_text="Runs that it retried into a pause.")
    unsummarised = models.JSONField(default=list, help_text="[cursor id, job] of each summary that is behind it.")
    ended_at = models.DateTimeField(null=True)

    @property
    def passed(self) -> int:
        return self.done + self.left_alone

    @property
    def rest(self) -> int:
        return self.total - self.passed


class BulkPart(Model):
    """Runs that one transaction deals with. That transaction deletes it."""

    id = models.BigAutoField(primary_key=True)
    bulk = models.ForeignKey(Bulk, related_name="parts", **LOOSE)
    runs = models.JSONField(help_text="Each run's version at the count, by its id.")
