"""History: every run, every skipped slot, and every attempt that has ended."""

import json
import os
import time
from typing import Any
from uuid import UUID

from django.db import models
from django.db.models import Q

from teei.jobs.models.base import LOOSE, NO_ARGUMENTS, Model


class Origin(models.TextChoices):
    SCHEDULE = "schedule"
    ENQUEUE = "enqueue"
    MANUAL = "manual"
    BACKFILL = "backfill"


class RunOutcome(models.TextChoices):
    SUCCEEDED = "succeeded"
    DEGRADED = "degraded"
    FAILED = "failed"
    UNCERTAIN = "uncertain"
    UNDISPATCHED = "undispatched", "Not dispatched"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"
    SENT = "sent", "Sent, not watched"


class Skip(models.TextChoices):
    """Why a slot did not run."""

    MISSED = "missed", "No owner was scheduling, and a later slot ran instead"
    SUPERSEDED = "superseded", "No worker claimed it before the next slot"
    OVERLAP = "overlap", "An earlier run was still under way at the next slot"
    UNANSWERED = "unanswered", "No worker of its deployment took it"
    LATE = "late", "Not claimed within max_late"
    PAUSED = "paused", "Paused"
    DISABLED = "disabled", "The periodic task was disabled, retired or deleted"
    DISARMED = "disarmed", "Its group is not armed"
    BROKEN = "broken", "The periodic task's row was broken"
    RETIMED = "retimed", "The timing changed, and its period already had a slot"
    BACKLOG = "backlog", "The timing changed with too many slots still to catch up"
    DECLINED = "declined", "The task's own apply_async chose not to send it"


class AttemptOutcome(models.TextChoices):
    """How an attempt ended."""

    SUCCEEDED = "succeeded"
    DEGRADED = "degraded"
    FAILED = "failed"
    UNDISPATCHED = "undispatched", "Not dispatched"
    TIMED_OUT = "timed_out"
    LOST = "lost"
    CANCELLED = "cancelled"
    CONTINUED = "continued", "Out of budget; continued later"
    INTERRUPTED = "interrupted", "Handed back"
    WAITING = "waiting", "Went on to wait"
    STOPPED = "stopped"


def run_id() -> UUID:
    """A version 7 UUID. It starts with the time, so the index grows at one end however long history is."""
    milliseconds, rest = divmod(time.time_ns(), 1_000_000)
    fraction = rest * 4096 // 1_000_000  # It keeps in order the runs that one caller makes for the same time.
    return UUID(int=milliseconds << 80 | 7 << 76 | fraction << 64 | 2 << 62 | int.from_bytes(os.urandom(8)) >> 2)


class Run(Model):
    """One run, or one range of skipped slots. While it has no outcome, its live state is on its `Ticket`."""

    id = models.UUIDField(primary_key=True, default=run_id)
    job = models.TextField()
    cursor = models.ForeignKey("Cursor", null=True, related_name="runs", db_index=False, **LOOSE)
    parent = models.ForeignKey("self", null=True, related_name="children", db_index=False, **LOOSE)
    origin = models.TextField(choices=Origin)
    slot = models.DateTimeField()
    zone = models.TextField(db_default="UTC")
    key = models.TextField(null=True, help_text="The enqueue key, shortened for display.")
    arguments = models.TextField(db_default=NO_ARGUMENTS, help_text="[args, kwargs], as JSON.")
    options = models.JSONField(null=True, help_text="Celery's options for its messages.")
    context = models.TextField(null=True, help_text="What the project's hooks made of its message, once they have run.")
    partition = models.TextField(db_default="")
    priority = models.SmallIntegerField(db_default=0)
    created_at = models.DateTimeField()

    outcome = models.TextField(choices=RunOutcome, null=True)
    reason = models.TextField(db_default="")
    result_json = models.TextField(null=True)
    started_at = models.DateTimeField(null=True)
    completed_at = models.DateTimeField(null=True, help_text="When its code returned or raised for the last time.")
    ended_at = models.DateTimeField(null=True)
    undispatched_at = models.DateTimeField(null=True, help_text="When its deployment had left it untaken too long.")
    unsettled = models.BooleanField(db_default=False, help_text="It ended badly, and nobody has dealt with it.")
    last_attempt = models.IntegerField(db_default=0)
    fence = models.IntegerField(db_default=0)
    duplicates = models.IntegerField(db_default=0, help_text="Messages for it that did nothing.")

    skip = models.TextField(choices=Skip, null=True)
    until = models.DateTimeField(null=True, help_text="The last slot of a skipped range.")
    slots = models.BigIntegerField(db_default=1, help_text="How many slots this row accounts for.")

    class Meta(Model.Meta):
        default_permissions = ("view",)
        permissions = [("operate_run", "Can run, retry, cancel, settle, pause and backfill jobs")]
        constraints = [
            models.UniqueConstraint(fields=["cursor", "slot"], condition=Q(origin="schedule"), name="teei_one_per_slot")
        ]
        # No index mentions a column that a success changes, so storing one touches none of them.
        indexes = [
            models.Index(fields=["job", "created_at"], name="teei_run_by_job"),
            models.Index(
                fields=["cursor", "slot"], condition=Q(origin__in=["manual", "backfill"]), name="teei_run_by_hand"
            ),
            models.Index(fields=["parent"], condition=Q(parent__isnull=False), name="teei_run_by_parent"),
            models.Index(fields=["job"], condition=Q(unsettled=True), name="teei_run_unsettled"),
        ]

    def __str__(self) -> str:
        return f"{self.job} at {self.slot:%Y-%m-%d %H:%M:%S %Z}"

    @property
    def expired(self) -> bool:
        """No worker took it in time, and no later slot makes up for it. Unlike other skips, it can be retried."""
        return self.skip in (Skip.LATE, Skip.UNANSWERED) and (self.unsettled or self.origin == Origin.ENQUEUE)

    @property
    def result(self) -> Any:
        return json.loads(self.result_json or "null")


class Attempt(Model):
    """One claim of a run, written when it ends. Going on after a budget or a hand-back keeps the `number`."""

    pk = models.CompositePrimaryKey("run", "fence")
    run = models.ForeignKey(Run, related_name="attempts", db_index=False, **LOOSE)
    fence = models.IntegerField()
    number = models.IntegerField()
    worker = models.TextField()
    task_id = models.TextField(help_text="The id of its Celery message; empty if it ran inline.")
    due_at = models.DateTimeField()
    started_at = models.DateTimeField()
    deadline = models.DateTimeField(null=True)
    ended_at = models.DateTimeField()
    outcome = models.TextField(choices=AttemptOutcome)
    reason = models.TextField()
    traceback = models.TextField()

    class Meta(Model.Meta):
        ordering = ["fence"]
